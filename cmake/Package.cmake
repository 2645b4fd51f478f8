# Installs what find_package(shardcheck) finds. The libraries are optional, so that a tree in which
# only the command was built can be installed too.
include(CMakePackageConfigHelpers)

set(folder lib/cmake/shardcheck)
get_property(libraries GLOBAL PROPERTY shardcheck_libraries)
install(TARGETS ${libraries} EXPORT shardcheck DESTINATION lib OPTIONAL)
install(EXPORT shardcheck NAMESPACE shardcheck:: FILE shardcheck-targets.cmake
        DESTINATION ${folder})
install(DIRECTORY "${PROJECT_SOURCE_DIR}/harness/include/shardcheck" DESTINATION include)

# The libraries are static, so a user's program links all that they do.
get_property(dependencies GLOBAL PROPERTY PACKAGES_FOUND)
# Those that pkg-config found have no package, and are linked by name.
list(REMOVE_ITEM dependencies PkgConfig)
get_directory_property(imported DIRECTORY "${PROJECT_SOURCE_DIR}" IMPORTED_TARGETS)
list(FILTER imported INCLUDE REGEX "^PkgConfig::")
set(linked_by_name "")
foreach(target IN LISTS imported)
  string(REPLACE "PkgConfig::" "" prefix "${target}")
  list(JOIN ${prefix}_LDFLAGS " " flags)
  string(APPEND linked_by_name "shardcheck_link_by_name(${target} ${flags})\n")
endforeach()
configure_file("${CMAKE_CURRENT_LIST_DIR}/shardcheck-config.cmake.in" shardcheck-config.cmake @ONLY)
write_basic_package_version_file(shardcheck-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/shardcheck-config.cmake"
              "${CMAKE_CURRENT_BINARY_DIR}/shardcheck-config-version.cmake"
              "${CMAKE_CURRENT_LIST_DIR}/AddSuite.cmake" "${CMAKE_CURRENT_LIST_DIR}/LibTorch.cmake"
        DESTINATION ${folder})
