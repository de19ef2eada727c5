"""Small PDF files, for the pdftext example."""

import zlib

import pytest

import examples

needs_poppler = pytest.mark.skipif(not examples.executable("pdftext").exists(),
                                   reason="configure found no poppler (Debian: libpoppler-cpp-dev)")

FONT = b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"


def drawing(text):
    stream = zlib.compress(b"BT /F 12 Tf 20 100 Td (%s) Tj ET" % text.encode("cp1252"))
    return b"<< /Length %d /Filter /FlateDecode >>\nstream\n%s\nendstream" % (len(stream), stream)


def make(*pages, trailer=b""):
    """Each page has one line of text."""
    kids = b" ".join(b"%d 0 R" % (3 + 2 * i) for i in range(len(pages)))
    objects = [b"<< /Type /Catalog /Pages 2 0 R >>",
               b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages))]
    for text in pages:
        objects += [b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 400 200] /Contents %d 0 R "
                    b"/Resources << /Font << /F %s >> >> >>" % (len(objects) + 2, FONT),
                    drawing(text)]

    file, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return file + table + b"trailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n%%%%EOF\n" % (
        len(objects) + 1, trailer, len(file))
