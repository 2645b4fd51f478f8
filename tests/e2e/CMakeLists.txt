set(pytest_seconds_max 1200)

file(GLOB files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" test_*.py)
list(REMOVE_ITEM files test_versions.py test_releases.py test_wheel.py test_tools.py
     test_transformers.py test_stacks.py test_fake.py test_pytorch_bugs.py)
list(REMOVE_ITEM files test_torchtitan.py)
foreach(file IN LISTS files)
  string(REGEX REPLACE "^test_(.*)\\.py$" "python.\\1" name "${file}")
  add_pytest(${name} gloo ${file} -m "not gpu")
endforeach()

set_property(TEST python.docs python.repro python.stored APPEND PROPERTY LABELS quick)

add_pytest(python.fake fake test_fake.py)
add_pytest(python.versions versions test_versions.py)
add_pytest(python.releases versions test_releases.py)
add_pytest(python.pytorch_bugs versions test_pytorch_bugs.py)
add_pytest(python.wheel wheel test_wheel.py)
add_pytest(python.transformers transformers test_transformers.py)
add_pytest(python.tools tools test_tools.py)
add_pytest(python.stacks stacks test_stacks.py)
add_pytest(python.torchtitan stacks test_torchtitan.py)
add_pytest(python.cuda gpu test_gpu.py -m gpu)
