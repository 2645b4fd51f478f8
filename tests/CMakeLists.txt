set(SHARDCHECK_TEST_PYTHON "${PROJECT_SOURCE_DIR}/.venv/bin/python"
    CACHE FILEPATH "An interpreter with torch and pytest, for the end-to-end tests")

# add_pytest(NAME LABEL ARGUMENT...) runs pytest in the current folder, for pytest_seconds_max.
# ctest shows it as skipped if any of its tests could not run. All share the resident interpreters
# of tests/e2e/resident.py, which end with ctest.
function(add_pytest name label)
  set(skipped 77)
  set(environment "SHARDCHECK=$<TARGET_FILE:shardcheck>"
                  "SHARDCHECK_RESIDENTS=${PROJECT_BINARY_DIR}/tests/residents")
  add_test(NAME ${name} COMMAND "${SHARDCHECK_TEST_PYTHON}" -m pytest -q -p no:cacheprovider
                                --exit-if-skipped=${skipped} ${ARGN}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT ${pytest_seconds_max}
                       SKIP_RETURN_CODE ${skipped} ENVIRONMENT "${environment}")
endfunction()

add_subdirectory(unit)
add_subdirectory(e2e)
add_subdirectory(checkpoints)
