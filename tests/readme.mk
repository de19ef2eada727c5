## The README's examples. Its section on the packages is followed by tests/system.

if CAN_TEST
integration_tests += tests/integration/install/test_readme.py
EXTRA_DIST += tests/integration/helpers/readme.py
endif
