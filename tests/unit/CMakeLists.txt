find_package(GTest REQUIRED)

get_property(sources GLOBAL PROPERTY shardcheck_unit_tests)
add_executable(shardcheck_unit_tests main.cc ${sources})
target_link_libraries(shardcheck_unit_tests PRIVATE shardcheck_cli GTest::gmock)

# Tests cost far more to compile than to run, so they are one unoptimised unit. The names of
# helpers must therefore differ between test files.
set_target_properties(shardcheck_unit_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(shardcheck_unit_tests PRIVATE -O0)

add_test(NAME unit COMMAND shardcheck_unit_tests --gtest_brief=1)
set_tests_properties(unit PROPERTIES LABELS unit TIMEOUT 120)
