## Unit tests are Check programs. Integration tests are pytest modules that run the real programs.

TEST_EXTENSIONS = .py

if CAN_TEST

PY_LOG_COMPILER = $(PYTHON) -B -m pytest
AM_PY_LOG_FLAGS = -p no:cacheprovider -ra -q
AM_TESTS_ENVIRONMENT = \
	export BUILD_DIR='$(abs_builddir)' CC='$(CC)' CXX='$(CXX)' SANITIZERS='$(SANITIZERS)';

unit_tests = tests/unit/test_base
integration_tests =
TESTS = $(unit_tests) $(integration_tests)
check_PROGRAMS = $(unit_tests)
EXTRA_DIST += $(integration_tests)

check_LTLIBRARIES = libunit.la
libunit_la_SOURCES = tests/unit/unit.c tests/unit/unit.h
libunit_la_LIBADD = $(CHECK_LIBS)

tests_unit_test_base_LDADD = libunit.la libbase.la

else

check-local:
	@echo 'The tests need Check, and Python 3.11 with pytest: ./bootstrap check installs them.' >&2
	@exit 1

endif
