## `make bench [ROWS="ring idle"] [NODES=1]` measures. `make bench-programs` only compiles.

bench_programs = bench/bench bench/socket-server bench/worker
EXTRA_PROGRAMS = $(bench_programs)
CLEANFILES += $(bench_programs)
EXTRA_DIST += bench/caller.py bench/event_loop.py bench/executors.py bench/pool.py

bench_payload = bench/payload.c bench/payload.h
bench_worker_SOURCES = bench/worker.c $(bench_payload)
bench_worker_LDADD = libworker.la
bench_programs += bench/once bench/flooder
bench_flooder_LDADD = libworker.la
bench_programs += bench/streamer
bench_streamer_SOURCES = bench/streamer.c bench/streamer.h
bench_streamer_LDADD = libworker.la
bench_programs += bench/printer
bench_printer_SOURCES = bench/printer.c bench/printer.h
bench_printer_LDADD = libworker.la
bench_programs += bench/heir
bench_heir_SOURCES = bench/heir.c $(bench_payload)
bench_socket_server_SOURCES = bench/socket_server.c $(bench_payload)
bench_bench_SOURCES = $(bench_payload) \
	bench/bare.c bench/bare.h \
	bench/batch.c bench/batch.h \
	bench/child.c bench/child.h \
	bench/crowd.c bench/crowd.h \
	bench/family.c bench/family.h \
	bench/house.c bench/house.h \
	bench/keeper.c bench/keeper.h \
	bench/main.c \
	bench/network.c bench/network.h bench/peer_group.c bench/peer_nats.c \
	bench/peer.h bench/peer_floor.c bench/peer_iceoryx.c bench/peer_mesh.c \
	bench/peer_python.c bench/peer_socket.c bench/peer_zmq.c \
	bench/report.c bench/report.h \
	bench/roudi.c bench/roudi.h \
	bench/rounds.c bench/rounds.h \
	bench/rows.h bench/row_calls.c bench/row_idle.c bench/row_restart.c \
	bench/row_fairness.c \
	bench/row_flood.c \
	bench/row_folders.c \
	bench/row_growth.c \
	bench/row_map.c \
	bench/row_pipe.c \
	bench/row_preload.c \
	bench/row_streams.c \
	bench/row_thumbnails.c \
	bench/row_upgrade.c \
	bench/row_spread.c \
	bench/run.c bench/run.h \
	bench/runit.c bench/runit.h \
	bench/unix.c bench/unix.h
bench_bench_LDADD = libremote.a libsandbox.a libmanifest.a libclient.la libbase.a $(ZMQ_LIBS) \
	$(ICEORYX_LIBS) $(NATS_LIBS) $(SECCOMP_LIBS) $(STB_LIBS)

.PHONY: bench bench-programs

bench-programs: all
if !HAVE_ZMQ
	@echo 'The benchmark needs ZeroMQ (Debian: libzmq3-dev). Install it, and configure again.' >&2
	@exit 1
endif
if !HAVE_NATS
	@echo 'The benchmark needs libnats (Debian: libnats-dev). Install it, and configure again.' >&2
	@exit 1
endif
if !HAVE_ICEORYX
	@echo 'The benchmark needs iceoryx (Debian: iceoryx and libiceoryx-binding-c-dev).' \
		'Install it, and configure again.' >&2
	@exit 1
endif
	@$(MAKE) $(AM_MAKEFLAGS) $(bench_programs)

bench: bench-programs
	@bench/bench --source '$(srcdir)' $(NODES:%=--nodes %) $(AGAINST:%=--against %) $(ROWS)
