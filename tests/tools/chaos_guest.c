/* The kill test's callers that are other users, and their search for what is not theirs. */
#include "abi/atomics.h"
#include "tests/tools/chaos.h"

#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

enum {
    FIRST_GUEST_UID = 65520, /* Debian gives these to nobody, and most containers map them */
    MOST_DESCRIPTORS = 2 * MOST_TARGETS,
    WORDS_PER_READ = 8192,
};

struct search {
    struct ledger *ledger;
    uint8_t guest;
    bool found_own;
};

bool guests_are_possible(void)
{
    return geteuid() == 0;
}

/* It keeps our group, which is the socket's. A change of user unties it from its parent. */
void guest_become(uint8_t guest)
{
    pid_t parent = getppid();

    if (setuid(FIRST_GUEST_UID + guest) < 0)
        err(1, "cannot become another user");
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
}

static void search_words(struct search *search, const uint64_t *words, size_t count)
{
    uint32_t last_call = LOAD_ORDERED(&search->ledger->last_call);

    for (size_t i = 0; i + 1 < count; i++) {
        uint32_t mark = payload_owner(words[i], words[i + 1]);
        uint32_t call = mark < LEDGER_CALLS ? mark : ~mark; /* as a task edits its request */

        if (call == 0 || call > last_call)
            continue;
        if (LOAD_ORDERED(&search->ledger->entries[call].guest) != search->guest) {
            ledger_complain(search->ledger, "guest %u can read call %u, which is another user's",
                            search->guest, call);
            return;
        }
        search->found_own = true;
    }
}

/* It skips the holes, which are nearly all of the file. */
static void search_file(struct search *search, int fd)
{
    static uint64_t words[WORDS_PER_READ];
    ssize_t len;

    for (off_t off = 0; (off = lseek(fd, off, SEEK_DATA)) >= 0; off += len) {
        if ((len = pread(fd, words, sizeof words, off)) <= 0)
            err(1, "cannot read shared memory");
        search_words(search, words, (size_t)len / sizeof *words);
    }
}

void guest_search(struct ledger *ledger, uint8_t guest)
{
    struct search search = {ledger, guest, false};

    for (int fd = STDERR_FILENO + 1; fd < MOST_DESCRIPTORS; fd++)
        if (fcntl(fd, F_GET_SEALS) >= 0)
            search_file(&search, fd);
    if (search.found_own)
        ledger_note(ledger, CASE_GUEST_SEARCH);
}
