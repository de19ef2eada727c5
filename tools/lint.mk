## `make lint` runs every linter. `tools/packages lint` installs them.

scripts = bootstrap .ci/run worker-sdk/examples/demo \
	tools/lint-cited-tests tools/lint-includes tools/lint-man tools/packages tools/run-tests
scripts += completion/meshadm.bash debian/meshvisor.postinst debian/meshvisor.postrm tools/debian-tree
python_scripts = tools/lint-circles
EXTRA_DIST += $(scripts) $(python_scripts) .clang-format .clang-tidy .flake8

# Found and not listed, so that no new file escapes. The pb-c files are generated.
find_sources = find $(wildcard $(addprefix $(srcdir)/,$(linted_folders))) ! -name '*.pb-c.*'
linted_folders = abi bench client-sdk proto supervisor tests worker-sdk

linters = $(circle_linters) lint-cited-tests lint-format lint-includes lint-man lint-python \
	lint-shell lint-tidy lint-types
circle_linters = lint-circles-client lint-circles-daemon lint-circles-worker
.PHONY: lint lint-circles $(linters)
lint: $(linters)

# The objects are brought up to date first, so that none is stale or missing.
lint-circles: $(circle_linters)
client_objects = $(libclient_la_OBJECTS) $(libproto_la_OBJECTS) $(libabi_la_OBJECTS)
daemon_objects = $(meshvisord_OBJECTS) $(libdaemon_a_OBJECTS) $(libmanifest_a_OBJECTS) \
	$(libcommand_a_OBJECTS) $(libsandbox_a_OBJECTS) $(libstacks_a_OBJECTS) \
	$(libbase_a_OBJECTS) $(libproto_la_OBJECTS) $(libabi_la_OBJECTS)
worker_objects = $(libworker_la_OBJECTS) $(libabi_la_OBJECTS)

$(circle_linters): lint-circles-%: circle-objects
	$(AM_V_GEN)$(srcdir)/tools/lint-circles $($*_objects)

.PHONY: circle-objects
circle-objects: config.h $(BUILT_SOURCES)
	@$(MAKE) $(AM_MAKEFLAGS) --silent $(client_objects) $(daemon_objects) $(worker_objects)

lint-cited-tests:
	$(AM_V_GEN)cd $(srcdir) && tools/lint-cited-tests docs/*.md

lint-format:
	$(AM_V_GEN)$(find_sources) -name '*.[ch]' -exec clang-format --dry-run --Werror {} +

lint-includes:
	$(AM_V_GEN)cd $(srcdir) && tools/lint-includes

lint-man:
	$(AM_V_GEN)cd $(srcdir) && tools/lint-man man/*.[1-8]

lint-python:
	$(AM_V_GEN)$(find_sources) -name '*.py' -exec flake8 --config $(srcdir)/.flake8 {} + && \
		cd $(srcdir) && flake8 $(python_scripts)

lint-shell:
	$(AM_V_GEN)$(find_sources) -name '*.sh' -exec shellcheck {} + && \
		cd $(srcdir) && shellcheck $(scripts) tests/model/run

# Without carets, clang does not count aloud the warnings that it hid in system headers.
lint-tidy: config.h $(BUILT_SOURCES)
	$(AM_V_GEN)$(find_sources) -name '*.c' | xargs -P "$$(nproc)" -I{} clang-tidy --quiet {} -- \
		$(DEFS) $(DEFAULT_INCLUDES) $(AM_CPPFLAGS) $(CPPFLAGS) \
		-std=c11 -fno-caret-diagnostics

lint-types:
	$(AM_V_GEN)mypy --strict --no-error-summary --cache-dir=/dev/null \
		$(srcdir)/client-sdk/python/meshvisor $(srcdir)/client-sdk/python/backend.py \
		$(srcdir)/client-sdk/python/examples $(srcdir)/bench/*.py \
		$(addprefix $(srcdir)/,$(python_scripts))
