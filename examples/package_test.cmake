# Installs the tree in BUILD, moves the installation, and builds and runs linear/ against it alone.
set(scratch "${BUILD}/package_test")
file(REMOVE_RECURSE "${scratch}")
file(COPY "${CMAKE_CURRENT_LIST_DIR}/linear" DESTINATION "${scratch}")

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${scratch}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${scratch}/installed")
file(RENAME "${scratch}/installed" "${scratch}/moved")
run("${CMAKE_COMMAND}" -S linear -B build -G "${GENERATOR}" "-DCMAKE_PREFIX_PATH=${scratch}/moved"
    "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}")
run("${CMAKE_COMMAND}" --build build)
run("${CMAKE_CTEST_COMMAND}" --test-dir build -L "sim|gloo" --no-tests=error --output-on-failure)
run(moved/bin/shardcheck run build/linear_subject --ranks sim --world 3,64 --require split)
file(REMOVE_RECURSE "${scratch}")
