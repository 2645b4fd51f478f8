set(SHARDCHECK_TEST_PYTHON "${PROJECT_SOURCE_DIR}/.venv/bin/python"
    CACHE FILEPATH "An interpreter with torch and pytest, for the end-to-end tests")

# add_pytest(NAME LABEL ARGUMENT...) runs pytest in the current folder, for pytest_seconds_max.
function(add_pytest name label)
  add_test(NAME ${name} COMMAND "${SHARDCHECK_TEST_PYTHON}" -m pytest -q -p no:cacheprovider ${ARGN}
           WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT ${pytest_seconds_max}
                       ENVIRONMENT "SHARDCHECK=$<TARGET_FILE:shardcheck>")
endfunction()

add_subdirectory(unit)
add_subdirectory(e2e)
add_subdirectory(checkpoints)
