shardcheck_sources(sources tests EXCEPT nccl.cc gtest_world.cc)
shardcheck_torch_library(world ${sources})
target_link_libraries(shardcheck_world PUBLIC shardcheck::libtorch ${CMAKE_DL_LIBS})

# Every Gloo header that ProcessGroupGloo.hpp includes leads to gloo_declarations.h.
set(stand_ins "${CMAKE_CURRENT_BINARY_DIR}/stand_ins")
set(gloo_header "${SHARDCHECK_TORCH_DIR}/include/torch/csrc/distributed/c10d/ProcessGroupGloo.hpp")
file(STRINGS "${gloo_header}" includes REGEX "^#include <gloo/")
list(TRANSFORM includes REPLACE "^#include <(.*)>.*" "\\1")
foreach(header IN LISTS includes)
  file(CONFIGURE OUTPUT "${stand_ins}/${header}"
       CONTENT "#include \"harness/libtorch/world/gloo_declarations.h\"\n")
endforeach()
target_include_directories(shardcheck_world PRIVATE "${stand_ins}")
target_compile_definitions(shardcheck_world PRIVATE USE_C10D_GLOO)

# Sets OUTPUT to the folders with CUDA's and NCCL's headers, preferring those that came with torch,
# and MISSING to the headers that none has. The runtime's wheel lacks crt/, which triton's wheel
# has; torch depends on both.
function(shardcheck_find_cuda_headers output missing)
  get_filename_component(packages "${SHARDCHECK_TORCH_DIR}" DIRECTORY)
  file(GLOB wheels "${packages}/nvidia/*/include" "${packages}/triton/backends/nvidia/include")
  set(folders "")
  set(absent "")
  foreach(header cuda_runtime.h cublas_v2.h cusolverDn.h cusparse.h nv/target nccl.h
                 crt/host_config.h)
    unset(folder)
    find_path(folder "${header}" HINTS ${wheels} PATHS /usr/local/cuda/include NO_CACHE)
    if(folder)
      list(APPEND folders "${folder}")
    else()
      list(APPEND absent "${header}")
    endif()
  endforeach()
  list(REMOVE_DUPLICATES folders)
  list(JOIN absent ", " absent)
  set(${output} "${folders}" PARENT_SCOPE)
  set(${missing} "${absent}" PARENT_SCOPE)
endfunction()

# A module, so that only a run on GPUs pays for loading libtorch_cuda.
function(shardcheck_add_nccl_module)
  shardcheck_find_cuda_headers(cuda_headers missing)
  if(missing)
    shardcheck_left_out(nccl "The NCCL module needs ${missing}. Install the CUDA toolkit and NCCL,"
                        " or configure with -DSHARDCHECK_NCCL=OFF.")
    return()
  endif()
  add_library(shardcheck_nccl MODULE nccl.cc)
  shardcheck_torch_target(shardcheck_nccl)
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
  install(TARGETS shardcheck_nccl DESTINATION lib OPTIONAL)
endfunction()

option(SHARDCHECK_NCCL "Build the NCCL module, if LibTorch has CUDA" ON)
if(SHARDCHECK_NCCL AND EXISTS "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cuda.so")
  shardcheck_add_nccl_module()
endif()

shardcheck_torch_library(gtest_world gtest_world.cc)
target_link_libraries(shardcheck_gtest_world PUBLIC shardcheck_world GTest::gmock GTest::gtest)

if(BUILD_TESTING)
  shardcheck_torch_test(world_test ${tests})
  shardcheck_add_suite(world_test TORCHRUN 3 SIM_ONLY "Simulat*" GLOO_ONLY "Spawn*" "Join*")
  file(STRINGS "${gloo_header}" declared REGEX " alltoall\\(")
  if(NOT declared)
    target_compile_definitions(world_test PRIVATE SHARDCHECK_GLOO_LACKS_ALLTOALL)
  endif()
  if(TARGET shardcheck_nccl)
    target_compile_definitions(world_test PRIVATE SHARDCHECK_HAS_NCCL_MODULE)
  endif()
endif()
