# Defines shardcheck::libtorch from the folder of a torch wheel or of a LibTorch archive.
#
# LibTorch's own package configuration is not used: for a CUDA build it needs the CUDA toolkit,
# even in a program that stays on the CPU.
include("${CMAKE_CURRENT_LIST_DIR}/AddSuite.cmake")
if(TARGET shardcheck::libtorch)
  return()
endif()

if(NOT SHARDCHECK_TORCH_DIR)
  file(GLOB shardcheck_found "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch")
  set(SHARDCHECK_TORCH_DIR "${shardcheck_found}"
      CACHE PATH "LibTorch's folder, with include/ and lib/" FORCE)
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
# RUNPATH rather than RPATH, so that LD_LIBRARY_PATH can name another machine's torch.
target_link_options(shardcheck::libtorch INTERFACE LINKER:--enable-new-dtags)

# Sets OUTPUT to the folders with CUDA's and NCCL's headers, preferring those that came with torch.
# The runtime's wheel lacks crt/, which triton's wheel has; torch depends on both.
function(shardcheck_find_cuda_headers output)
  get_filename_component(packages "${SHARDCHECK_TORCH_DIR}" DIRECTORY)
  file(GLOB wheels "${packages}/nvidia/*/include" "${packages}/triton/backends/nvidia/include")
  set(folders "")
  foreach(header cuda_runtime.h cublas_v2.h cusolverDn.h cusparse.h nv/target nccl.h
                 crt/host_config.h)
    unset(folder)
    find_path(folder "${header}" HINTS ${wheels} PATHS /usr/local/cuda/include NO_CACHE)
    if(NOT folder)
      message(FATAL_ERROR "The NCCL module needs ${header}. Install the CUDA toolkit and NCCL, or "
                          "configure with -DSHARDCHECK_NCCL=OFF.")
    endif()
    list(APPEND folders "${folder}")
  endforeach()
  list(REMOVE_DUPLICATES folders)
  set(${output} "${folders}" PARENT_SCOPE)
endfunction()
