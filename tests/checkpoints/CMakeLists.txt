option(SHARDCHECK_FUZZ "Build the libFuzzer target; ci/fuzz does this" OFF)
if(SHARDCHECK_FUZZ)
  add_executable(shardcheck_fuzz fuzz/fuzz.cc)
  target_link_libraries(shardcheck_fuzz PRIVATE shardcheck_formats -fsanitize=fuzzer)
endif()

# These drive the command. Only one of the files needs torch.
function(add_checkpoint_pytest name label)
  add_test(NAME ${name} COMMAND "${SHARDCHECK_TEST_PYTHON}" -m pytest -q -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 600
                       ENVIRONMENT "SHARDCHECK=$<TARGET_FILE:shardcheck>")
endfunction()
add_checkpoint_pytest(checkpoints.commands unit . --ignore=test_with_torch.py)
add_checkpoint_pytest(checkpoints.torch gloo test_with_torch.py)
