## Unit tests are Check programs. Integration tests are pytest modules that run the real programs.

TEST_EXTENSIONS = .py

if CAN_TEST

PY_LOG_COMPILER = $(PYTHON) -B -m pytest
AM_PY_LOG_FLAGS = -p no:cacheprovider -ra -q
AM_TESTS_ENVIRONMENT = \
	export BUILD_DIR='$(abs_builddir)' CC='$(CC)' CXX='$(CXX)' SANITIZERS='$(SANITIZERS)';

unit_tests = \
	tests/unit/test_abi \
	tests/unit/test_base \
	tests/unit/test_catalog \
	tests/unit/test_manifest \
	tests/unit/test_protocols \
	tests/unit/test_tickets
integration_tests = \
	tests/integration/test_accessors.py \
	tests/integration/test_client.py \
	tests/integration/test_plain_host.py \
	tests/integration/test_public_api.py \
	tests/integration/test_python.py \
	tests/integration/test_toml.py \
	tests/integration/test_workers.py
TESTS = $(unit_tests) $(integration_tests)
check_PROGRAMS = $(unit_tests) \
	tests/tools/caller tests/tools/toml_dump tests/workers/plain tests/workers/probe
EXTRA_DIST += $(integration_tests) \
	tests/integration/client.py \
	tests/integration/conftest.py \
	tests/integration/ops.py \
	tests/integration/plain_host.py \
	tests/integration/polling.py \
	tests/integration/processes.py \
	tests/integration/supervisor.py \
	tests/integration/wire.py

check_LTLIBRARIES = libunit.la
libunit_la_SOURCES = tests/unit/unit.c tests/unit/unit.h
libunit_la_LIBADD = $(CHECK_LIBS)

tests_unit_test_abi_LDADD = libunit.la libabi.la
tests_unit_test_base_LDADD = libunit.la libbase.la
tests_unit_test_catalog_LDADD = libunit.la libmanifest.la libbase.la libabi.la
tests_unit_test_catalog_LDFLAGS = \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strdup
tests_unit_test_manifest_LDADD = libunit.la libmanifest.la libbase.la libabi.la
tests_tools_caller_LDADD = libclient.la
tests_tools_toml_dump_LDADD = libmanifest.la libbase.la libabi.la
tests_unit_test_protocols_LDADD = libunit.la libabi.la
tests_unit_test_tickets_LDADD = libunit.la libabi.la

worker_ops = tests/workers/ops.c tests/workers/ops.h
tests_workers_plain_SOURCES = tests/workers/plain.c $(worker_ops)
tests_workers_probe_SOURCES = tests/workers/probe.c $(worker_ops)
tests_workers_probe_LDADD = libworker.la

else

check-local:
	@echo 'The tests need Check, and Python 3.11 with pytest: ./bootstrap check installs them.' >&2
	@exit 1

endif
