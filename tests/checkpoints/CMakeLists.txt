option(SHARDCHECK_FUZZ "Build the libFuzzer target; ci/fuzz does this" OFF)
if(SHARDCHECK_FUZZ)
  add_executable(shardcheck_fuzz fuzz/fuzz.cc "${PROJECT_SOURCE_DIR}/harness/search/toml_document.cc"
                 "${PROJECT_SOURCE_DIR}/harness/checkpoint/tools/companions.cc")
  target_link_libraries(shardcheck_fuzz PRIVATE shardcheck_formats tomlplusplus::tomlplusplus
                        -fsanitize=fuzzer)
endif()

# These drive the command. Only one of the files needs torch.
set(pytest_seconds_max 600)
add_pytest(checkpoints.commands unit . --ignore=test_with_torch.py)
add_pytest(checkpoints.torch gloo test_with_torch.py)
