# How this project's targets on LibTorch are made. Their code must not call fmt: LibTorch's headers
# include another release of it, which hides the one that the driver links.

set(torch_headers ATen/core/Tensor.h torch/csrc/distributed/c10d/Backend.hpp)
shardcheck_build_profile(torch HEADERS ${torch_headers} LINK shardcheck::libtorch OPTIONS -O1)
shardcheck_build_profile(torch_test HEADERS ${torch_headers} gmock/gmock.h
                         LINK shardcheck::libtorch GTest::gmock OPTIONS -O0)

# Sets SOURCES and TESTS to the current folder's files, without those listed after EXCEPT.
function(shardcheck_sources sources tests)
  cmake_parse_arguments(PARSE_ARGV 2 folder "" "" EXCEPT)
  file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cc)
  list(REMOVE_ITEM files ${folder_EXCEPT})
  set(test_files ${files})
  list(FILTER test_files INCLUDE REGEX "_test\\.cc$")
  list(FILTER files EXCLUDE REGEX "_test\\.cc$")
  set(${sources} ${files} PARENT_SCOPE)
  set(${tests} ${test_files} PARENT_SCOPE)
endfunction()

# A target is compiled as one unit: LibTorch's headers cost far more than the code does.
function(shardcheck_torch_target target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}"
                                               "${PROJECT_SOURCE_DIR}/harness/include")
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
endfunction()

# shardcheck_torch_library(NAME SOURCE...) makes shardcheck::NAME, which is installed.
function(shardcheck_torch_library name)
  add_library(shardcheck_${name} STATIC ${ARGN})
  add_library(shardcheck::${name} ALIAS shardcheck_${name})
  shardcheck_torch_target(shardcheck_${name})
  shardcheck_use_profile(shardcheck_${name} torch)
  set_target_properties(shardcheck_${name} PROPERTIES EXPORT_NAME ${name})
  set_property(GLOBAL APPEND PROPERTY shardcheck_libraries shardcheck_${name})
  target_compile_features(shardcheck_${name} PUBLIC cxx_std_20)
  target_include_directories(
    shardcheck_${name} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/harness/include>"
                                 "$<INSTALL_INTERFACE:include>")
endfunction()

# shardcheck_torch_test(NAME SOURCE...). Optimising a test would double the time to compile it.
function(shardcheck_torch_test name)
  add_executable(${name} ${ARGN})
  shardcheck_torch_target(${name})
  target_compile_options(${name} PRIVATE -O0)
  shardcheck_use_profile(${name} torch_test)
endfunction()
