## Lays the examples out as a catalog, examples/ in the build folder, to be served or copied from.
## careless is for the demo alone. The manifests keep `sandbox`, whatever kernel builds them.

example_names = compress linear tally words
if HAVE_STB
example_names += thumbnail
endif
if HAVE_POPPLER
example_names += pdftext
endif

# Only what is newer is written, since a supervisor may be watching.
all-local: $(noinst_PROGRAMS)
	@for name in $(example_names); do \
		from=worker-sdk/examples/$$name to=examples/$$name; \
		$(MKDIR_P) $$to/$(host_cpu)-unknown-linux-gnu && \
		cp -fu $(srcdir)/$$from/program.toml $$to && \
		cp -fu $$from/$$name $$to/$(host_cpu)-unknown-linux-gnu || exit; \
	done

mostlyclean-local:
	rm -rf examples
