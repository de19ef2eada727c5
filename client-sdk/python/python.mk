## The Python package. It is put together in python/meshvisor, from where the tests import it, and
## the wheel and the .deb take it.

python_sources = $(addprefix client-sdk/python/meshvisor/,$(python_names))
python_names = \
	__init__.py _access.py _arguments.py _async_streams.py _boot.py _by_value.py _client.py \
	_dispatcher.py _errors.py _executor.py _future.py _handles.py _library.py _manifest.py \
	_mapping.py _native.pyi _pacing.py _pickling.py _plain.py _plain_arrays.py _programs.py \
	_serve.py _session.py _streams.py _worker.py py.typed
EXTRA_DIST += $(python_sources) client-sdk/python/README.md client-sdk/python/backend.py \
	client-sdk/python/examples/samples.py client-sdk/python/examples/thumbnails.py pyproject.toml

if HAVE_PYTHON

# It holds both of our libraries, so that it works wherever it is copied.
noinst_LTLIBRARIES += client-sdk/python/native.la
client_sdk_python_native_la_SOURCES = \
	client-sdk/python/native/handle.c \
	client-sdk/python/native/message.c \
	client-sdk/python/native/module.c client-sdk/python/native/native.h \
	client-sdk/python/native/queue.c \
	client-sdk/python/native/response.c \
	client-sdk/python/native/serve.c \
	client-sdk/python/native/supervisor.c
# Not libworker.la, which has libabi.la in it a second time.
client_sdk_python_native_la_LIBADD = libclient.la $(libworker_la_OBJECTS) -lgcc_eh
client_sdk_python_native_la_DEPENDENCIES = libclient.la libworker.la
# Without -rpath, libtool would make only an archive.
client_sdk_python_native_la_LDFLAGS = $(AM_LDFLAGS) -module -shared -avoid-version -rpath /nowhere \
	-Wl,--exclude-libs,ALL,-Bsymbolic

python_package = $(addprefix python/meshvisor/,$(python_names) _native.abi3.so meshvisord)
noinst_DATA = $(python_package)
CLEANFILES += $(python_package)

python/meshvisor/%: client-sdk/python/meshvisor/%
	$(AM_V_at)$(MKDIR_P) $(@D) && cp -f $< $@

python/meshvisor/_native.abi3.so: client-sdk/python/native.la
	$(AM_V_at)$(MKDIR_P) $(@D) && rm -f $@ && cp client-sdk/python/.libs/native.so $@

python/meshvisor/meshvisord: | meshvisord$(EXEEXT)
	$(AM_V_at)$(MKDIR_P) $(@D) && $(LN_S) -f ../../meshvisord $@

wheel-parts: config.h $(BUILT_SOURCES)
	$(MAKE) $(AM_MAKEFLAGS) $(python_package) meshadm$(EXEEXT)

endif

.PHONY: wheel-parts
