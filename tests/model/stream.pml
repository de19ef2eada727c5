/*
 * abi/stream.c: a writer, which may die at any step, and a reader, which may leave.
 *
 * A piece is two cells, and the ring has three, so pieces both wrap and wait half-way. No sleep has a
 * timeout, but for the writer's once the reader has left, so a lost wake is a state with no way on.
 */
#define RING   3
#define PIECES 4
#define CELLS  (2 * PIECES)

byte ring[RING];
byte produced, consumed;
bit reader_waits, writer_waits;
byte bell;                         /* the reader's futex; the writer's is `writer_waits` */
bit reader_sleeps, writer_sleeps;  /* a wake clears one */
bit wanted = 1;
bit ended, succeeded;              /* the page's state */
chan kill = [0] of { bit };

inline wake_reader()
{
    if
    :: atomic { reader_waits -> reader_waits = 0 };
       bell++;
       reader_sleeps = 0
    :: else
    fi
}

inline publish()
{
    produced = written;
    wake_reader()
}

inline await_room()
{
    publish();
    do
    :: writer_waits = 1;
#ifndef BUG_WRITER_NO_LAST_LOOK
       if
       :: written - consumed < RING || !wanted -> break
       :: else
       fi;
#endif
       atomic { writer_sleeps = writer_waits };
       (!writer_sleeps || !wanted);
       if
       :: written - consumed < RING || !wanted -> break
       :: else
       fi
    od;
    writer_waits = 0
}

active proctype writer()
{
    byte written;

    {
        do
        :: written == CELLS || !wanted -> break
        :: else ->
           if
           :: written - consumed == RING -> await_room()
           :: else ->
#ifdef BUG_PRODUCED_BEFORE_COPY
              produced = written + 1;
#endif
              ring[written % RING] = written + 1;
              written++;
              if
              :: written % 2 == 0 -> publish()
              :: else
              fi
           fi
        od;
        atomic { succeeded = (written == CELLS); ended = 1 };
        wake_reader();
        goto done
    } unless kill?_;

    /* The host, once it has reaped the process. */
    ended = 1;
    bell++;
    reader_sleeps = 0;
done:
    skip
}

/* It may also spare the writer: a kill that could still come would hide a lost wake. */
active proctype killer()
{
end:
    if
    :: kill!1
    :: skip
    fi
}

inline read_ring()
{
    upto = produced;
#ifdef BUG_CONSUMED_BEFORE_COPY
    consumed = upto;
#endif
    do
    :: copied < upto -> assert(ring[copied % RING] == copied + 1); copied++
    :: else -> break
    od;
    consumed = upto;
    if
    :: atomic { writer_waits -> writer_waits = 0 }; writer_sleeps = 0
    :: else
    fi
}

active proctype reader()
{
    byte copied, upto, rings;
    bit is_over;

    do
    :: wanted = 0; goto done
    ::
#ifdef BUG_END_SEEN_AFTER_RING
       read_ring();
       is_over = ended;
#else
       is_over = ended;
       read_ring();
#endif
       if
       :: is_over -> break
       :: else
       fi;
       rings = bell;
       reader_waits = 1;
       if
#ifdef BUG_READER_NO_LAST_LOOK
       :: ended
#else
       :: ended || produced != copied
#endif
       :: else -> atomic { reader_sleeps = (bell == rings) }; !reader_sleeps
       fi
    od;
    /* Every piece that was sent has come, whatever the verdict. */
    assert(copied == produced && (!succeeded || copied == CELLS));
done:
    skip
}
