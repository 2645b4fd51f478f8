file(GLOB sources CONFIGURE_DEPENDS *.cc)
set(tests ${sources})
list(FILTER tests INCLUDE REGEX "_test\\.cc$")
list(FILTER sources EXCLUDE REGEX "(_test|/nccl|/gtest_world)\\.cc$")

# Each target is compiled as one unit: LibTorch's headers cost far more than the code does.
function(shardcheck_world_target target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
endfunction()

add_library(shardcheck_world STATIC ${sources})
add_library(shardcheck::world ALIAS shardcheck_world)
shardcheck_world_target(shardcheck_world)
set_target_properties(shardcheck_world PROPERTIES EXPORT_NAME world)
target_compile_features(shardcheck_world PUBLIC cxx_std_20)
target_include_directories(shardcheck_world
                           PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/harness/include>")
target_link_libraries(shardcheck_world PUBLIC shardcheck::libtorch ${CMAKE_DL_LIBS})

# Every Gloo header that ProcessGroupGloo.hpp includes leads to gloo_declarations.h.
set(stand_ins "${CMAKE_CURRENT_BINARY_DIR}/stand_ins")
file(STRINGS "${SHARDCHECK_TORCH_DIR}/include/torch/csrc/distributed/c10d/ProcessGroupGloo.hpp"
     includes REGEX "^#include <gloo/")
list(TRANSFORM includes REPLACE "^#include <(.*)>.*" "\\1")
foreach(header IN LISTS includes)
  file(CONFIGURE OUTPUT "${stand_ins}/${header}"
       CONTENT "#include \"harness/libtorch/world/gloo_declarations.h\"\n")
endforeach()
target_include_directories(shardcheck_world PRIVATE "${stand_ins}")
target_compile_definitions(shardcheck_world PRIVATE USE_C10D_GLOO)

# A module, so that only a run on GPUs pays for loading libtorch_cuda.
option(SHARDCHECK_NCCL "Build the NCCL module, if LibTorch has CUDA" ON)
if(SHARDCHECK_NCCL AND EXISTS "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cuda.so")
  shardcheck_find_cuda_headers(cuda_headers)
  add_library(shardcheck_nccl MODULE nccl.cc)
  shardcheck_world_target(shardcheck_nccl)
  target_include_directories(shardcheck_nccl PRIVATE "${PROJECT_SOURCE_DIR}/harness/include")
  target_include_directories(shardcheck_nccl SYSTEM PRIVATE ${cuda_headers})
  target_compile_definitions(shardcheck_nccl PRIVATE USE_C10D_NCCL)
  target_link_options(shardcheck_nccl PRIVATE LINKER:--no-undefined)
  target_link_libraries(
    shardcheck_nccl PRIVATE shardcheck::libtorch "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cuda.so"
                            "${SHARDCHECK_TORCH_DIR}/lib/libc10_cuda.so")
  add_dependencies(shardcheck_world shardcheck_nccl)
  target_link_options(
    shardcheck_world INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath=${CMAKE_CURRENT_BINARY_DIR}>"
                               "$<INSTALL_INTERFACE:LINKER:-rpath=$<INSTALL_PREFIX>/lib>")
endif()

find_package(GTest REQUIRED)
add_library(shardcheck_gtest_world STATIC gtest_world.cc)
add_library(shardcheck::gtest_world ALIAS shardcheck_gtest_world)
shardcheck_world_target(shardcheck_gtest_world)
set_target_properties(shardcheck_gtest_world PROPERTIES EXPORT_NAME gtest_world)
target_link_libraries(shardcheck_gtest_world PUBLIC shardcheck_world GTest::gmock GTest::gtest)

if(BUILD_TESTING)
  add_executable(world_test ${tests})
  shardcheck_world_target(world_test)
  # Optimising a test doubles the time to compile it.
  target_compile_options(world_test PRIVATE -O0)
  shardcheck_add_suite(world_test TORCHRUN 3 SIM_ONLY "Simulat*" GLOO_ONLY "Spawn*" "Join*")
endif()
