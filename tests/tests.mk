## Unit tests are Check programs. Integration tests are pytest modules that run the real programs.

TEST_EXTENSIONS = .py

if CAN_TEST

PY_LOG_COMPILER = $(PYTHON) -B -m pytest
AM_PY_LOG_FLAGS = -p no:cacheprovider -ra -q
AM_TESTS_ENVIRONMENT = \
	export BUILD_DIR='$(abs_builddir)' CC='$(CC)' CXX='$(CXX)' SANITIZERS='$(SANITIZERS)';

unit_tests = tests/unit/test_base tests/unit/test_catalog tests/unit/test_manifest
integration_tests = tests/integration/test_toml.py
TESTS = $(unit_tests) $(integration_tests)
check_PROGRAMS = $(unit_tests) tests/tools/toml_dump
EXTRA_DIST += $(integration_tests)

check_LTLIBRARIES = libunit.la
libunit_la_SOURCES = tests/unit/unit.c tests/unit/unit.h
libunit_la_LIBADD = $(CHECK_LIBS)

tests_unit_test_base_LDADD = libunit.la libbase.la
tests_unit_test_catalog_LDADD = libunit.la libmanifest.la libbase.la libabi.la
tests_unit_test_catalog_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strdup
tests_unit_test_manifest_LDADD = libunit.la libmanifest.la libbase.la libabi.la
tests_tools_toml_dump_LDADD = libmanifest.la libbase.la libabi.la

else

check-local:
	@echo 'The tests need Check, and Python 3.11 with pytest: ./bootstrap check installs them.' >&2
	@exit 1

endif
