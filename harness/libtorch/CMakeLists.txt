# The command itself needs no LibTorch, so its absence must not stop CMake. It fails a test instead.
function(shardcheck_left_out part)
  string(CONCAT reason ${ARGN})
  message(STATUS "${reason}")
  add_test(NAME ${part}_is_built COMMAND sh -c "echo \"$0\"; exit 1" "${reason}")
  set_tests_properties(${part}_is_built PROPERTIES LABELS "sim;gloo;gpu")
endfunction()

if(NOT SHARDCHECK_TORCH_DIR)
  file(GLOB found "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch")
  set(SHARDCHECK_TORCH_DIR "${found}" CACHE PATH "LibTorch's folder, with include/ and lib/" FORCE)
endif()
if(NOT EXISTS "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cpu.so"
   OR NOT EXISTS "${SHARDCHECK_TORCH_DIR}/include/torch/csrc/distributed/c10d/ProcessGroupGloo.hpp")
  shardcheck_left_out(libtorch "There is no LibTorch with Gloo in '${SHARDCHECK_TORCH_DIR}'. Set "
                      "SHARDCHECK_TORCH_DIR to torch's folder, or SHARDCHECK_LIBTORCH to OFF.")
  return()
endif()

find_package(GTest REQUIRED)
include("${PROJECT_SOURCE_DIR}/cmake/AddSuite.cmake")
include("${PROJECT_SOURCE_DIR}/cmake/LibTorch.cmake")
include("${PROJECT_SOURCE_DIR}/cmake/TorchTargets.cmake")

add_subdirectory(world)
add_subdirectory(reference)
add_subdirectory(subject)
include("${PROJECT_SOURCE_DIR}/cmake/Package.cmake")
if(BUILD_TESTING)
  add_subdirectory("${PROJECT_SOURCE_DIR}/examples" "${PROJECT_BINARY_DIR}/examples")
endif()
