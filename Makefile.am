ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -include config.h -I$(srcdir) -I$(srcdir)/abi -I$(srcdir)/worker-sdk \
	-I$(srcdir)/client-sdk -I$(srcdir)/supervisor -DLIBDIR='"$(libdir)"' \
	-DBINDIR='"$(bindir)"' $(SECCOMP_CFLAGS) \
	$(PROTOBUF_C_CFLAGS) $(JANSSON_CFLAGS) $(ZSTD_CFLAGS) $(CHECK_CFLAGS) $(ZMQ_CFLAGS) \
	$(ICEORYX_CFLAGS) $(NATS_CFLAGS) $(STB_CFLAGS) $(SYSTEMD_CFLAGS) $(NCURSES_CFLAGS) $(DW_CFLAGS) \
	$(CPYTHON_CFLAGS) $(MD_CFLAGS)
AM_CFLAGS = -std=c11 -pthread -fvisibility=hidden -ffunction-sections $(WARNINGS) $(SANITIZERS)
# The files in abi/ hold both ends of a protocol, and each binary needs only one.
# Symbols are bound at the start, or each fork of a template would bind them anew.
AM_LDFLAGS = -Wl,--gc-sections,-z,now

EXTRA_DIST = LICENSE README.md docs
# What no shared library contains is a plain archive, since libtool would compile it twice.
noinst_LIBRARIES =
noinst_LTLIBRARIES =

## abi/

meshincludedir = $(includedir)/mesh
abiincludedir = $(includedir)/mesh/abi
meshinclude_HEADERS = abi/mesh/mailbox.h
abiinclude_HEADERS = \
	abi/mesh/abi/backend.h abi/mesh/abi/base.h abi/mesh/abi/control_block.h \
	abi/mesh/abi/exchange.h abi/mesh/abi/ext.h abi/mesh/abi/fault.h abi/mesh/abi/fields.h \
	abi/mesh/abi/header.h abi/mesh/abi/input_queue.h abi/mesh/abi/native.h abi/mesh/abi/node.h \
	abi/mesh/abi/ops.h abi/mesh/abi/pipe.h abi/mesh/abi/placement.h abi/mesh/abi/program_table.h \
	abi/mesh/abi/ring.h abi/mesh/abi/trace.h abi/mesh/abi/view_heap.h

noinst_LTLIBRARIES += libabi.la
libabi_la_SOURCES = \
	abi/atomics.h abi/causes.h abi/clock.h abi/confine.h abi/seed.h abi/stack_lines.h \
	abi/tally.h abi/task_file.h abi/tables.c \
	abi/areas.c abi/areas.h \
	abi/doorbell.c abi/doorbell.h \
	abi/escape.h \
	abi/exchange.c abi/exchange.h \
	abi/forks.c abi/forks.h \
	abi/input.c abi/input.h \
	abi/notes.c abi/notes.h \
	abi/out_of_line.h \
	abi/pages.c abi/pages.h \
	abi/passing.c abi/passing.h \
	abi/pipes.c abi/pipes.h \
	abi/quick_clock.c abi/quick_clock.h \
	abi/shelf.c abi/shelf.h \
	abi/spin.c abi/spin.h \
	abi/stream.c abi/stream.h \
	abi/table.c abi/table.h \
	abi/tickets.c abi/tickets.h

## worker-sdk/

meshinclude_HEADERS += worker-sdk/mesh/worker.h worker-sdk/mesh/worker_ctx.h
pkgconfig_DATA = worker-sdk/mesh-worker.pc
EXTRA_DIST += worker-sdk/libmesh-worker.sym

# Workers in this tree link libworker.la. With an installable library libtool would make them shell
# wrappers, which cannot be copied into a catalog.
noinst_LTLIBRARIES += libworker.la
libworker_la_SOURCES = \
	worker-sdk/sdk.c worker-sdk/sdk.h worker-sdk/blame.c worker-sdk/ctx.c worker-sdk/exchange.c \
	worker-sdk/host.c worker-sdk/maps.c worker-sdk/maps.h worker-sdk/node.c \
	worker-sdk/forking.c worker-sdk/keeper.c worker-sdk/leftovers.c worker-sdk/mappings.c \
	worker-sdk/confine.c worker-sdk/nursery.c worker-sdk/nursery.h \
	worker-sdk/template.c worker-sdk/template.h \
	worker-sdk/emit.c worker-sdk/emit.h \
	worker-sdk/guard.c worker-sdk/guard.h worker-sdk/module.c worker-sdk/module.h \
	worker-sdk/stack.c worker-sdk/stack.h \
	worker-sdk/output.c worker-sdk/page_call.c worker-sdk/page_call.h \
	worker-sdk/request_room.c worker-sdk/request_room.h \
	worker-sdk/response_room.c worker-sdk/response_room.h \
	worker-sdk/peers.c worker-sdk/pipes.c worker-sdk/respond.c worker-sdk/run.c \
	worker-sdk/serve.c worker-sdk/task.c worker-sdk/view.c worker-sdk/worker.c
# The unwinder is linked in, since loading libgcc_s would slow the start of every worker.
libworker_la_LIBADD = libabi.la -lgcc_eh

lib_LTLIBRARIES = libmesh-worker.la
libmesh_worker_la_SOURCES =
libmesh_worker_la_LIBADD = libworker.la
libmesh_worker_la_LDFLAGS = $(AM_LDFLAGS) -Wl,-Bsymbolic-functions -version-info 1:0:1 \
	-Wl,--version-script=$(srcdir)/worker-sdk/libmesh-worker.sym
EXTRA_libmesh_worker_la_DEPENDENCIES = worker-sdk/libmesh-worker.sym

noinst_PROGRAMS = worker-sdk/examples/compress/compress
worker_sdk_examples_compress_compress_LDADD = libworker.la $(ZSTD_LIBS)
EXTRA_DIST += worker-sdk/examples/compress/program.toml

noinst_PROGRAMS += worker-sdk/examples/words/words worker-sdk/examples/tally/tally
worker_sdk_examples_words_words_LDADD = libworker.la
worker_sdk_examples_tally_tally_LDADD = libworker.la
EXTRA_DIST += worker-sdk/examples/words/program.toml worker-sdk/examples/tally/program.toml

noinst_PROGRAMS += worker-sdk/examples/linear/linear
worker_sdk_examples_linear_linear_LDADD = libworker.la
EXTRA_DIST += worker-sdk/examples/linear/program.toml

if HAVE_STB
noinst_PROGRAMS += worker-sdk/examples/thumbnail/thumbnail
worker_sdk_examples_thumbnail_thumbnail_LDADD = libworker.la $(STB_LIBS)
endif
EXTRA_DIST += worker-sdk/examples/thumbnail/program.toml

if HAVE_POPPLER
noinst_PROGRAMS += worker-sdk/examples/pdftext/pdftext
worker_sdk_examples_pdftext_pdftext_SOURCES = worker-sdk/examples/pdftext/pdftext.cc
worker_sdk_examples_pdftext_pdftext_CXXFLAGS = \
	$(POPPLER_CFLAGS) $(filter-out %-prototypes,$(WARNINGS)) $(SANITIZERS)
worker_sdk_examples_pdftext_pdftext_LDADD = libworker.la $(POPPLER_LIBS)
endif
EXTRA_DIST += worker-sdk/examples/pdftext/program.toml

noinst_PROGRAMS += worker-sdk/examples/careless/careless
worker_sdk_examples_careless_careless_LDADD = libworker.la
EXTRA_DIST += worker-sdk/examples/careless/program.toml

include worker-sdk/examples/catalog.mk

## proto/

noinst_LTLIBRARIES += libproto.la
libproto_la_SOURCES = \
	proto/address.c proto/address.h \
	proto/frame.c proto/frame.h \
	proto/link.c proto/link.h \
	proto/private.h
nodist_libproto_la_SOURCES = \
	proto/control.pb-c.c proto/control.pb-c.h proto/stored.pb-c.c proto/stored.pb-c.h \
	proto/group.pb-c.c proto/group.pb-c.h
libproto_la_LIBADD = $(PROTOBUF_C_LIBS)
EXTRA_DIST += proto/control.proto proto/group.proto proto/stored.proto
BUILT_SOURCES = proto/control.pb-c.h proto/group.pb-c.h proto/stored.pb-c.h
CLEANFILES = $(nodist_libproto_la_SOURCES)

proto/%.pb-c.c proto/%.pb-c.h: proto/%.proto
	$(AM_V_GEN)$(PROTOC_C) --proto_path=$(srcdir) --c_out=. $(srcdir)/proto/$*.proto

## client-sdk/

meshinclude_HEADERS += client-sdk/mesh/client.h
pkgconfig_DATA += client-sdk/mesh-client.pc
EXTRA_DIST += client-sdk/libmesh-client.sym

noinst_LTLIBRARIES += libclient.la
libclient_la_SOURCES = \
	client-sdk/client.c client-sdk/route.h client-sdk/transport.h client-sdk/unexported.h \
	client-sdk/call.c client-sdk/call.h \
	client-sdk/direct.c client-sdk/direct.h client-sdk/direct_wait.c \
	client-sdk/distrust.c client-sdk/distrust.h \
	client-sdk/fork.c client-sdk/fork.h \
	client-sdk/lease.c client-sdk/lease.h \
	client-sdk/poller.c client-sdk/poller.h \
	client-sdk/private.c client-sdk/private.h \
	client-sdk/relay.c client-sdk/relay.h \
	client-sdk/router.c client-sdk/router.h
libclient_la_LIBADD = libproto.la libabi.la

lib_LTLIBRARIES += libmesh-client.la
libmesh_client_la_SOURCES =
libmesh_client_la_LIBADD = libclient.la
libmesh_client_la_LDFLAGS = $(AM_LDFLAGS) -version-info 1:0:1 \
	-Wl,--version-script=$(srcdir)/client-sdk/libmesh-client.sym
EXTRA_libmesh_client_la_DEPENDENCIES = client-sdk/libmesh-client.sym

include client-sdk/python/python.mk

## supervisor/base/

noinst_LIBRARIES += libbase.a
libbase_a_SOURCES = \
	supervisor/base/array.h \
	supervisor/base/buffer.c supervisor/base/buffer.h \
	supervisor/base/cleanup.c supervisor/base/cleanup.h \
	supervisor/base/cpus.c supervisor/base/cpus.h \
	supervisor/base/date.c supervisor/base/date.h \
	supervisor/base/descriptors.c supervisor/base/descriptors.h \
	supervisor/base/error.c supervisor/base/error.h \
	supervisor/base/files.c supervisor/base/files.h \
	supervisor/base/hash.c supervisor/base/hash.h \
	supervisor/base/job_thread.c supervisor/base/job_thread.h \
	supervisor/base/lock.c supervisor/base/lock.h \
	supervisor/base/record.c supervisor/base/record.h \
	supervisor/base/sparse.h \
	supervisor/base/text.c supervisor/base/text.h

## supervisor/manifest/

noinst_LIBRARIES += libmanifest.a
libmanifest_a_SOURCES = \
	supervisor/manifest/catalog.c supervisor/manifest/catalog.h \
	supervisor/manifest/executable.c supervisor/manifest/executable.h \
	supervisor/manifest/folder.c supervisor/manifest/folder.h \
	supervisor/manifest/keys.c supervisor/manifest/keys.h \
	supervisor/manifest/layout.c \
	supervisor/manifest/manifest.c supervisor/manifest/manifest.h \
	supervisor/manifest/regions.c supervisor/manifest/regions.h \
	supervisor/manifest/spelling.c supervisor/manifest/spelling.h \
	supervisor/manifest/toml.c supervisor/manifest/toml.h \
	supervisor/manifest/toml_scalar.c \
	supervisor/manifest/toml_scan.c supervisor/manifest/toml_scan.h \
	supervisor/manifest/toml_string.c \
	supervisor/manifest/tree.c supervisor/manifest/tree.h \
	supervisor/manifest/value.c supervisor/manifest/value.h

## supervisor/sandbox/

noinst_LIBRARIES += libsandbox.a
libsandbox_a_SOURCES = \
	supervisor/sandbox/filter.c supervisor/sandbox/filter.h \
	supervisor/sandbox/grants.c supervisor/sandbox/grants.h \
	supervisor/sandbox/lacks.c supervisor/sandbox/lacks.h \
	supervisor/sandbox/links.c supervisor/sandbox/links.h \
	supervisor/sandbox/sandbox.c supervisor/sandbox/sandbox.h \
	supervisor/sandbox/signals.c supervisor/sandbox/signals.h

## supervisor/command/

noinst_LIBRARIES += libcommand.a
libcommand_a_SOURCES = \
	supervisor/command/child.c supervisor/command/child.h \
	supervisor/command/locate.c supervisor/command/locate.h \
	supervisor/command/worker.c supervisor/command/worker.h

## supervisor/stacks/

noinst_LIBRARIES += libstacks.a
libstacks_a_SOURCES = \
	supervisor/stacks/frames.c supervisor/stacks/frames.h \
	supervisor/stacks/symbols.c supervisor/stacks/symbols.h

## supervisor/daemon/

noinst_LIBRARIES += libdaemon.a
libdaemon_a_SOURCES = \
	supervisor/daemon/calls/call.c supervisor/daemon/calls/call.h \
	supervisor/daemon/calls/channel.c supervisor/daemon/calls/channel.h \
	supervisor/daemon/calls/culprit.c supervisor/daemon/calls/culprit.h \
	supervisor/daemon/calls/death.c supervisor/daemon/calls/death.h \
	supervisor/daemon/calls/direct.c supervisor/daemon/calls/direct.h \
	supervisor/daemon/calls/dispatch.c supervisor/daemon/calls/dispatch.h \
	supervisor/daemon/calls/outcomes.c supervisor/daemon/calls/outcomes.h \
	supervisor/daemon/calls/policy.c supervisor/daemon/calls/policy.h \
	supervisor/daemon/calls/running.c supervisor/daemon/calls/running.h \
	supervisor/daemon/calls/task_files.c supervisor/daemon/calls/task_files.h \
	supervisor/daemon/calls/watchdog.c supervisor/daemon/calls/watchdog.h \
	supervisor/daemon/catalog/inotify.c supervisor/daemon/catalog/inotify.h \
	supervisor/daemon/catalog/loader.c supervisor/daemon/catalog/loader.h \
	supervisor/daemon/catalog/rescan.c supervisor/daemon/catalog/rescan.h \
	supervisor/daemon/catalog/wanted.c supervisor/daemon/catalog/wanted.h \
	supervisor/daemon/catalog/watch.c supervisor/daemon/catalog/watch.h \
	supervisor/daemon/control/calling.c \
	supervisor/daemon/control/catalog_request.c supervisor/daemon/control/catalog_request.h \
	supervisor/daemon/control/commands.c supervisor/daemon/control/commands.h \
	supervisor/daemon/control/crashes.c \
	supervisor/daemon/control/events.c \
	supervisor/daemon/control/explaining.c \
	supervisor/daemon/control/grouping.c \
	supervisor/daemon/control/leasing.c \
	supervisor/daemon/control/logs.c \
	supervisor/daemon/control/managing.c \
	supervisor/daemon/control/metrics.c \
	supervisor/daemon/control/metrics_report.c supervisor/daemon/control/metrics_report.h \
	supervisor/daemon/control/peer.c supervisor/daemon/control/peer.h \
	supervisor/daemon/control/pipes.c \
	supervisor/daemon/control/replaying.c \
	supervisor/daemon/control/request.c supervisor/daemon/control/request.h \
	supervisor/daemon/control/saving.c \
	supervisor/daemon/control/server.c supervisor/daemon/control/server.h \
	supervisor/daemon/control/status.c supervisor/daemon/control/status.h \
	supervisor/daemon/control/upgrading.c \
	supervisor/daemon/crash/archive.c supervisor/daemon/crash/archive.h \
	supervisor/daemon/crash/backtrace.c supervisor/daemon/crash/backtrace.h \
	supervisor/daemon/crash/crash.c supervisor/daemon/crash/crash.h \
	supervisor/daemon/crash/crash_ids.c supervisor/daemon/crash/crash_ids.h \
	supervisor/daemon/crash/reports.c supervisor/daemon/crash/reports.h \
	supervisor/daemon/crash/request_copy.c supervisor/daemon/crash/request_copy.h \
	supervisor/daemon/logs/events.c supervisor/daemon/logs/events.h \
	supervisor/daemon/logs/log.c supervisor/daemon/logs/log.h \
	supervisor/daemon/logs/log_folder.c supervisor/daemon/logs/log_folder.h \
	supervisor/daemon/logs/log_packed.c supervisor/daemon/logs/log_packed.h \
	supervisor/daemon/logs/log_page.c supervisor/daemon/logs/log_page.h \
	supervisor/daemon/logs/log_plain.c supervisor/daemon/logs/log_plain.h \
	supervisor/daemon/logs/log_record.c supervisor/daemon/logs/log_record.h \
	supervisor/daemon/logs/log_tidy.c supervisor/daemon/logs/log_tidy.h \
	supervisor/daemon/logs/pace.c supervisor/daemon/logs/pace.h \
	supervisor/daemon/logs/sink.c supervisor/daemon/logs/sink.h \
	supervisor/daemon/mailbox/heap.c supervisor/daemon/mailbox/heap.h \
	supervisor/daemon/mailbox/inbox.c supervisor/daemon/mailbox/inbox.h \
	supervisor/daemon/mailbox/links.c supervisor/daemon/mailbox/links.h \
	supervisor/daemon/mailbox/mailbox.c supervisor/daemon/mailbox/mailbox.h \
	supervisor/daemon/mailbox/segment.c supervisor/daemon/mailbox/segment.h \
	supervisor/daemon/mailbox/slot.c supervisor/daemon/mailbox/slot.h \
	supervisor/daemon/mailbox/swap.c supervisor/daemon/mailbox/swap.h \
	supervisor/daemon/mailbox/trace.c supervisor/daemon/mailbox/trace.h \
	supervisor/daemon/pool/host.c supervisor/daemon/pool/host.h \
	supervisor/daemon/pool/launch.c supervisor/daemon/pool/launch.h \
	supervisor/daemon/pool/lifecycle.c supervisor/daemon/pool/lifecycle.h \
	supervisor/daemon/pool/pool.c supervisor/daemon/pool/pool.h \
	supervisor/daemon/pool/preload.c supervisor/daemon/pool/preload.h \
	supervisor/daemon/pool/stack_request.c supervisor/daemon/pool/stack_request.h \
	supervisor/daemon/pool/view.c supervisor/daemon/pool/view.h \
	supervisor/daemon/pool/worker.c supervisor/daemon/pool/worker.h \
	supervisor/daemon/process/cgroup.c supervisor/daemon/process/cgroup.h \
	supervisor/daemon/process/confinement.c supervisor/daemon/process/confinement.h \
	supervisor/daemon/process/delegation.c supervisor/daemon/process/delegation.h \
	supervisor/daemon/process/forking.c supervisor/daemon/process/forking.h \
	supervisor/daemon/process/limits.c supervisor/daemon/process/limits.h \
	supervisor/daemon/process/lines.c supervisor/daemon/process/lines.h \
	supervisor/daemon/process/process.c supervisor/daemon/process/process.h \
	supervisor/daemon/process/reaper.c supervisor/daemon/process/reaper.h \
	supervisor/daemon/process/spawn.c supervisor/daemon/process/spawn.h \
	supervisor/daemon/process/subtree.c supervisor/daemon/process/subtree.h \
	supervisor/daemon/program/backstop.c supervisor/daemon/program/backstop.h \
	supervisor/daemon/program/checkpoint.c supervisor/daemon/program/checkpoint.h \
	supervisor/daemon/program/ending.c supervisor/daemon/program/ending.h \
	supervisor/daemon/program/errand.c supervisor/daemon/program/errand.h \
	supervisor/daemon/program/evidence.c supervisor/daemon/program/evidence.h \
	supervisor/daemon/program/exclusive.c supervisor/daemon/program/exclusive.h \
	supervisor/daemon/program/group.c supervisor/daemon/program/group.h \
	supervisor/daemon/program/handover.c supervisor/daemon/program/handover.h \
	supervisor/daemon/program/overdue.c supervisor/daemon/program/overdue.h \
	supervisor/daemon/program/persist.c supervisor/daemon/program/persist.h \
	supervisor/daemon/program/probe.c supervisor/daemon/program/probe.h \
	supervisor/daemon/program/program.c supervisor/daemon/program/program.h \
	supervisor/daemon/program/replay.c supervisor/daemon/program/replay.h \
	supervisor/daemon/program/rest.c supervisor/daemon/program/rest.h \
	supervisor/daemon/program/step.c supervisor/daemon/program/step.h \
	supervisor/daemon/program/supervisor.c supervisor/daemon/program/supervisor.h \
	supervisor/daemon/program/totals.c supervisor/daemon/program/totals.h \
	supervisor/daemon/program/trial.c supervisor/daemon/program/trial.h \
	supervisor/daemon/program/upgrade.c supervisor/daemon/program/upgrade.h \
	supervisor/daemon/program/usage.c supervisor/daemon/program/usage.h \
	supervisor/daemon/program/workers.c supervisor/daemon/program/workers.h \
	supervisor/daemon/store/image.c supervisor/daemon/store/image.h \
	supervisor/daemon/store/state.c supervisor/daemon/store/state.h
daemon_libs = libdaemon.a libstacks.a libsandbox.a libmanifest.a libbase.a libproto.la libabi.la \
	$(DW_LIBS) $(EV_LIBS) $(MD_LIBS) $(SECCOMP_LIBS) $(ZSTD_LIBS)

# In bin, not sbin, since any user may run a supervisor.
bin_PROGRAMS = meshvisord
meshvisord_SOURCES = \
	supervisor/daemon/loop.c supervisor/daemon/loop.h \
	supervisor/daemon/main.c \
	supervisor/daemon/notify.c supervisor/daemon/notify.h \
	supervisor/daemon/private.c supervisor/daemon/private.h \
	supervisor/daemon/options.c supervisor/daemon/options.h
meshvisord_LDADD = libcommand.a $(daemon_libs) libworker.la

## supervisor/remote/

noinst_LIBRARIES += libremote.a
libremote_a_SOURCES = \
	supervisor/remote/settings.c supervisor/remote/settings.h
if HAVE_NATS
libremote_a_SOURCES += \
	supervisor/remote/batch.c supervisor/remote/batch.h \
	supervisor/remote/batch_ledger.c supervisor/remote/batch_ledger.h \
	supervisor/remote/connect.c supervisor/remote/connect.h \
	supervisor/remote/creds.c supervisor/remote/creds.h \
	supervisor/remote/headers.c supervisor/remote/headers.h \
	supervisor/remote/options.c supervisor/remote/options.h \
	supervisor/remote/watchdog.c supervisor/remote/watchdog.h
endif

## supervisor/admin/

bin_PROGRAMS += meshadm
meshadm_SOURCES = \
	supervisor/admin/admin.c supervisor/admin/admin.h \
	supervisor/admin/bench.c \
	supervisor/admin/calls.c \
	supervisor/admin/capture.c supervisor/admin/capture.h \
	supervisor/admin/check.c \
	supervisor/admin/crash_groups.c supervisor/admin/crash_groups.h \
	supervisor/admin/crashes.c supervisor/admin/crashes.h \
	supervisor/admin/events.c \
	supervisor/admin/histogram.c supervisor/admin/histogram.h \
	supervisor/admin/libraries.c supervisor/admin/libraries.h \
	supervisor/admin/load.c supervisor/admin/load.h \
	supervisor/admin/logs.c \
	supervisor/admin/main.c \
	supervisor/admin/manage.c \
	supervisor/admin/map/map.c \
	supervisor/admin/map/calls.c \
	supervisor/admin/map/command.c supervisor/admin/map/command.h \
	supervisor/admin/map/crash_summary.c supervisor/admin/map/crash_summary.h \
	supervisor/admin/map/inputs.c supervisor/admin/map/inputs.h \
	supervisor/admin/map/line.c supervisor/admin/map/line.h \
	supervisor/admin/map/loop.c supervisor/admin/map/loop.h \
	supervisor/admin/map/options.h \
	supervisor/admin/map/order.c supervisor/admin/map/order.h \
	supervisor/admin/map/outputs.c supervisor/admin/map/outputs.h \
	supervisor/admin/map/place.c supervisor/admin/map/place.h \
	supervisor/admin/map/progress.c supervisor/admin/map/progress.h \
	supervisor/admin/map/raw.c supervisor/admin/map/raw.h \
	supervisor/admin/map/results.c supervisor/admin/map/results.h \
	supervisor/admin/map/resume.c supervisor/admin/map/resume.h \
	supervisor/admin/map/runner.h \
	supervisor/admin/map/seal.c supervisor/admin/map/seal.h \
	supervisor/admin/metrics.c \
	supervisor/admin/new.c \
	supervisor/admin/parse.c supervisor/admin/parse.h \
	supervisor/admin/pipes.c \
	supervisor/admin/print.c supervisor/admin/print.h \
	supervisor/admin/python.c supervisor/admin/python.h \
	supervisor/admin/replay.c \
	supervisor/admin/sandbox.c \
	supervisor/admin/save.c \
	supervisor/admin/spell.c supervisor/admin/spell.h \
	supervisor/admin/status.c supervisor/admin/status.h \
	supervisor/admin/top/top.c \
	supervisor/admin/top/draw.c supervisor/admin/top/draw.h \
	supervisor/admin/top/model.c supervisor/admin/top/model.h \
	supervisor/admin/top/cursor.c supervisor/admin/top/cursor.h \
	supervisor/admin/trace.c
meshadm_LDADD = libremote.a libcommand.a libstacks.a libsandbox.a libmanifest.a libbase.a libclient.la \
	$(JANSSON_LIBS) $(SECCOMP_LIBS) $(ZSTD_LIBS)
meshadm_LDADD += $(NATS_LIBS) $(NCURSES_LIBS) $(DW_LIBS)
if HAVE_NATS
meshadm_SOURCES += supervisor/admin/remote.c
meshadm_SOURCES += supervisor/admin/map/nats.c
endif

template = supervisor/admin/template/Makefile.txt supervisor/admin/template/program.toml \
	supervisor/admin/template/worker.c supervisor/admin/template/worker.cc \
	supervisor/admin/template/worker.py.txt supervisor/admin/template/sample.txt
EXTRA_DIST += $(template)
BUILT_SOURCES += supervisor/admin/template.inc
CLEANFILES += supervisor/admin/template.inc

# Each file becomes {"its name", "its text"}.
supervisor/admin/template.inc: $(template) Makefile
	$(AM_V_GEN)$(MKDIR_P) $(@D) && for file in $(template); do \
		echo "{\"$$(basename $$file .txt)\","; \
		$(SED) 's|@PKGCONFIGDIR[@]|$(pkgconfigdir)|; s/[\\"]/\\&/g; s/.*/"&\\n"/' $(srcdir)/$$file; \
		echo '},'; \
	done >$@

## supervisor/bridge/

if HAVE_NATS
bin_PROGRAMS += meshvisor-nats
meshvisor_nats_SOURCES = \
	supervisor/bridge/batch.c supervisor/bridge/batch.h \
	supervisor/bridge/batch_queue.c supervisor/bridge/batch_queue.h \
	supervisor/bridge/batch_runner.c supervisor/bridge/batch_runner.h \
	supervisor/bridge/bridge.c supervisor/bridge/bridge.h \
	supervisor/bridge/calls.c supervisor/bridge/calls.h \
	supervisor/bridge/main.c \
	supervisor/bridge/news.c supervisor/bridge/news.h \
	supervisor/bridge/relay.c supervisor/bridge/relay.h \
	supervisor/bridge/roster.c supervisor/bridge/roster.h \
	supervisor/bridge/streams.c supervisor/bridge/streams.h \
	supervisor/bridge/uplink.c supervisor/bridge/uplink.h \
	supervisor/bridge/watch.c supervisor/bridge/watch.h
meshvisor_nats_LDADD = libremote.a libmanifest.a libbase.a libclient.la $(NATS_LIBS)
endif

## man/

dist_man_MANS = \
	man/mesh-abi.7 man/meshvisor-sandbox.7 \
	man/mesh-client.3 \
	man/mesh-worker.3 \
	man/meshadm.1 \
	man/meshvisor-nats.8 \
	man/meshvisord.8 \
	man/program.toml.5

## completion/

# Not the folder that bash-completion.pc names, which would be outside the prefix.
completiondir = $(datadir)/bash-completion/completions
dist_completion_DATA = completion/meshadm.bash

install-data-hook:
	cd '$(DESTDIR)$(completiondir)' && rm -f meshvisord.bash && $(LN_S) meshadm.bash meshvisord.bash
if HAVE_NATS
	cd '$(DESTDIR)$(completiondir)' && rm -f meshvisor-nats.bash && \
		$(LN_S) meshadm.bash meshvisor-nats.bash
endif

uninstall-hook:
	rm -f '$(DESTDIR)$(completiondir)/meshvisord.bash'
	rm -f '$(DESTDIR)$(completiondir)/meshvisor-nats.bash'

## debian/

EXTRA_DIST += \
	debian/changelog debian/control debian/copyright debian/not-installed debian/rules \
	debian/source/format \
	debian/libmesh-client0.install debian/libmesh-client0.symbols \
	debian/libmesh-worker0.install debian/libmesh-worker0.symbols \
	debian/libmeshvisor-dev.examples debian/libmeshvisor-dev.install \
	debian/meshvisor.dirs debian/meshvisor.docs debian/meshvisor.install debian/meshvisor.postinst \
	debian/meshvisor.postrm debian/meshvisor.service debian/meshvisor.sysusers \
	debian/meshvisor-nats.default debian/meshvisor-nats.install debian/meshvisor-nats.service \
	debian/python3-meshvisor.docs debian/python3-meshvisor.examples \
	debian/python3-meshvisor.install

include tools/lint.mk
include tests/tests.mk
include tests/readme.mk
include bench/bench.mk
include tests/model/model.mk
include tests/vm/vm.mk
include tests/compat/compat.mk
include tests/faults/faults.mk
include tests/fuzz/fuzz.mk
include tests/soak/soak.mk
