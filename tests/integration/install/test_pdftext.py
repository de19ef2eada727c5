"""The pdftext example, against the real daemon."""

import examples
import pdfs

pytestmark = pdfs.needs_poppler

# No password gives these hashes, and so the empty one does not.
LOCK = (b"/ID [<00> <00>] /Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <%s> /U <%s> >>"
        % (b"11" * 32, b"22" * 32))


def test_each_page_is_text_in_utf8_and_then_a_form_feed(supervisor):
    pdftext = examples.start(supervisor, "pdftext")
    text = pdftext.call(pdfs.make("Crème brûlée, 5 €", "", "The end")).decode()
    assert [page.strip() for page in text.split("\f")] == ["Crème brûlée, 5 €", "", "The end", ""]


def test_a_file_that_gives_no_text_fails_with_the_reason(supervisor):
    pdftext = examples.start(supervisor, "pdftext", response_bytes=16)
    for file, reason in [(b"", "not a PDF"), (b"some text", "not a PDF"),
                         (pdfs.make("cut short")[:60], "damaged"),
                         (pdfs.make("locked", trailer=LOCK), "needs a password"),
                         (pdfs.make("it fits", "and this does not"), "call it as a stream")]:
        reply = pdftext.client.call(file)
        assert reply.status == "failed" and reason in reply.message
    assert pdftext.status()["crashes"] == 0
