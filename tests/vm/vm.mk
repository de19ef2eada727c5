## `make vm-test` shows the limits and the sandbox at work under systemd and Debian's kernel, in QEMU.

EXTRA_DIST += tests/vm/guest.sh tests/vm/run.sh tests/vm/test_units.py

# Made by the first run, which needs root, and kept for later ones.
VM_TREE = $(abs_builddir)/vm-tree
vm_programs = meshvisord meshadm tests/tools/caller tests/workers/plain tests/workers/probe \
	tests/workers/intruder

.PHONY: vm-test clean-vm-tree
vm-test: $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) $(vm_programs)
	SANITIZERS='$(SANITIZERS)' $(srcdir)/tests/vm/run.sh '$(VM_TREE)' $(vm_programs) || test $$? = 77

distclean-local: clean-vm-tree
clean-vm-tree:
	rm -rf vm-tree vm-test.log
