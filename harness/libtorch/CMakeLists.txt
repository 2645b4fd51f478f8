add_subdirectory(world)
add_subdirectory(reference)
