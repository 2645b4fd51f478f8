# What a wheel holds: the command, and every shared library that it needs but the C library.
set_target_properties(shardcheck PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/shardcheck")
# Unlike a RUNPATH, an RPATH also serves the libraries' own dependencies.
target_link_options(shardcheck PRIVATE -Wl,--disable-new-dtags)
install(TARGETS shardcheck RUNTIME_DEPENDENCY_SET needed RUNTIME
        DESTINATION "${SKBUILD_SCRIPTS_DIR}")
install(RUNTIME_DEPENDENCY_SET needed
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread)\\.so"
        DESTINATION "${SKBUILD_DATA_DIR}/lib/shardcheck")
