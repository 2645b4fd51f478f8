# shardcheck_add_suite(TARGET [LABELS sim gloo gpu] [TORCHRUN PROCESSES] [TIMEOUT SECONDS]
#                      [SIM_ONLY PATTERN...] [GLOO_ONLY PATTERN...] [CPU_ONLY PATTERN...]
#                      [ENVIRONMENT NAME=VALUE...])
#
# Links the executable TARGET to shardcheck's GoogleTest glue, and registers it with ctest once for
# each kind of rank. A whole executable is one ctest test, because LibTorch is slow to start.
#
#   TARGET.sim        sim    simulated ranks
#   TARGET.gloo       gloo   real processes
#   TARGET.torchrun   gloo   PROCESSES that torchrun starts; only with TORCHRUN
#   TARGET.nccl       gpu    real processes, one for each GPU
#   TARGET.gloo_cuda  gpu    real processes that share the GPUs
#   TARGET.sim_cuda   gpu    simulated ranks on one GPU
#
# LABELS keeps only those labels' rows. Tests that match a GoogleTest pattern in SIM_ONLY or in
# GLOO_ONLY run in that one row, and those in CPU_ONLY in no gpu row. TIMEOUT is for each row, and
# 600 by default.
function(shardcheck_add_suite target)
  cmake_parse_arguments(PARSE_ARGV 1 suite "" "TORCHRUN;TIMEOUT"
                        "LABELS;SIM_ONLY;GLOO_ONLY;CPU_ONLY;ENVIRONMENT")
  if(NOT suite_LABELS)
    set(suite_LABELS sim gloo gpu)
  endif()
  set(unknown ${suite_LABELS})
  list(REMOVE_ITEM unknown sim gloo gpu)
  if(unknown OR suite_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "shardcheck_add_suite does not know: ${unknown} ${suite_UNPARSED_ARGUMENTS}")
  endif()
  if(NOT suite_TIMEOUT)
    set(suite_TIMEOUT 600)
  endif()
  target_link_libraries(${target} PRIVATE shardcheck::gtest_world)

  set(special ${suite_SIM_ONLY} ${suite_GLOO_ONLY})
  set(not_on_gpu ${special} ${suite_CPU_ONLY})
  _shardcheck_add_row(sim sim sim cpu "${suite_GLOO_ONLY}")
  _shardcheck_add_row(gloo gloo gloo cpu "${suite_SIM_ONLY}")
  _shardcheck_add_row(nccl gpu nccl cuda "${not_on_gpu}")
  _shardcheck_add_row(gloo_cuda gpu gloo cuda "${not_on_gpu}")
  _shardcheck_add_row(sim_cuda gpu sim cuda "${not_on_gpu}")
  if(suite_TORCHRUN AND "gloo" IN_LIST suite_LABELS)
    find_program(SHARDCHECK_TORCHRUN torchrun HINTS "${SHARDCHECK_TORCH_DIR}/../../../../bin")
    _shardcheck_add_row(
      torchrun gloo gloo cpu "${special}" "${SHARDCHECK_TORCHRUN}" --nproc-per-node=${suite_TORCHRUN}
      --rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1 --no-python)
    if(NOT SHARDCHECK_TORCHRUN)
      message(STATUS "No torchrun, so ${target}.torchrun is disabled")
      set_tests_properties(${target}.torchrun PROPERTIES DISABLED ON)
    endif()
  endif()
endfunction()

# Further arguments are a launcher. It reads the variables of shardcheck_add_suite.
function(_shardcheck_add_row row label ranks device excluded)
  if(NOT label IN_LIST suite_LABELS)
    return()
  endif()
  list(JOIN excluded ":" excluded)
  add_test(NAME ${target}.${row} COMMAND ${ARGN} $<TARGET_FILE:${target}>
                                         "--gtest_filter=*-${excluded}")
  set(environment SHARDCHECK_RANKS=${ranks} SHARDCHECK_DEVICE=${device} ${suite_ENVIRONMENT})
  set_tests_properties(${target}.${row} PROPERTIES LABELS ${label} TIMEOUT ${suite_TIMEOUT}
                                                   ENVIRONMENT "${environment}")
  if(label STREQUAL "gpu")
    set_tests_properties(${target}.${row} PROPERTIES SKIP_RETURN_CODE 77 RESOURCE_LOCK gpu)
  endif()
endfunction()
