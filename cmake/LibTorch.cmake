# Defines shardcheck::libtorch from the folder of a torch wheel or of a LibTorch archive.
#
# LibTorch's own package configuration is not used: for a CUDA build it needs the CUDA toolkit,
# even in a program that stays on the CPU.
if(NOT SHARDCHECK_TORCH_DIR)
  file(GLOB found "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch")
  set(SHARDCHECK_TORCH_DIR "${found}" CACHE PATH "LibTorch's folder, with include/ and lib/" FORCE)
endif()
if(NOT EXISTS "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "No LibTorch in '${SHARDCHECK_TORCH_DIR}'. Run ci/setup, or set "
                      "SHARDCHECK_TORCH_DIR to torch's folder.")
endif()

find_package(Threads REQUIRED)
add_library(shardcheck::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(
  shardcheck::libtorch SYSTEM INTERFACE "${SHARDCHECK_TORCH_DIR}/include"
                                        "${SHARDCHECK_TORCH_DIR}/include/torch/csrc/api/include")
target_compile_definitions(shardcheck::libtorch INTERFACE USE_DISTRIBUTED)
target_link_libraries(
  shardcheck::libtorch INTERFACE "${SHARDCHECK_TORCH_DIR}/lib/libtorch_cpu.so"
                                 "${SHARDCHECK_TORCH_DIR}/lib/libc10.so" Threads::Threads)
