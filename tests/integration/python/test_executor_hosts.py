"""meshvisor.Executor in programs of many kinds, and at their ends."""

import os
import signal

import pytest

import processes
import sandboxes
from hosts import Hosts, unsanitized
from polling import PATIENCE_SECONDS, wait_until

pytestmark = unsanitized


@pytest.fixture
def hosts(unstarted):
    hosts = Hosts(unstarted)
    yield hosts
    hosts.await_nothing_left()


def test_main_needs_no_guard_and_its_functions_and_classes_travel(hosts):
    done = hosts.run("""
        import dataclasses, xml.dom.minidom
        print("main runs")

        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self):
                return Point(self.x * FACTOR)

        class Odd(Exception):
            pass

        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def throw():
            raise Odd(xml.dom.minidom.__name__)

        FACTOR = 2
        with meshvisor.Executor(1) as pool:
            assert pool.submit(fibonacci, 10).result() == 55
            assert pool.submit(lambda point: point.scaled(), Point(3)).result() == Point(6)
            assert pool.submit(lambda: lambda: 5).result()() == 5
            assert type(pool.submit(throw).exception()) is Odd
            assert pool.submit(lambda: (os.getcwd(), sys.argv)).result() == (os.getcwd(), sys.argv)
            pool.submit(print, "from a worker\\x1b", end="")
        FACTOR = 3
        assert Point(1).scaled() == Point(3)
        """, "argument")
    assert (done.stdout, done.stderr) == ("main runs\n", "from a worker\\x1b\n")


def test_globals_of_main_follow_the_caller_unless_a_process_has_its_own(hosts):
    hosts.run("""
        model, state, factor, calls, sizes = None, {}, 1, 0, [1]

        def initialize():
            global model
            model = "loaded"
            state["db"] = "open"

        def helper():
            return factor

        def read():
            global calls
            calls += 1
            return model, state, helper(), calls

        def size():
            return sizes[0]

        with meshvisor.Executor(1, initializer=initialize) as pool:
            for count, factor in enumerate([1, 2, 2, 1], 1):
                assert pool.submit(read).result() == ("loaded", {"db": "open"}, factor, count)
                sizes[0] = factor
                assert pool.submit(size).result() == factor
            assert pool.submit(helper).result() == 1
            factor = 5
            assert pool.submit(lambda f: f(), lambda: factor).result() == 5
            factor = 1
            assert pool.submit(helper).result() == 1
        """)


def test_what_a_process_does_to_a_global_or_a_class_lasts(hosts):
    hosts.run("""
        seen = []

        class Model:
            weights, memo, version = None, {}, 1

        def initialize():
            Model.weights, Model.memo["a"] = 42, 1

        def add():
            seen.append(0)
            return len(seen), Model.weights, Model.memo, Model.version

        with meshvisor.Executor(1, initializer=initialize) as pool:
            for count in 1, 2, 3:
                Model.version = count
                assert pool.submit(add).result() == (count, 42, {"a": 1}, count)
                pool.submit(lambda: seen).result()
            seen.extend([0] * 10)
            assert pool.submit(add).result()[0] == 11
        """)


def test_the_usual_things_of_a_script_work_as_in_a_fork(hosts):
    hosts.run("""
        import abc, dataclasses, enum, functools, multiprocessing, typing
        from random import randint, random
        from numpy.random import rand

        @dataclasses.dataclass(frozen=True)
        class Data(abc.ABC):
            x: int
            more: list = dataclasses.field(default_factory=list)
            @functools.cached_property
            def double(self):
                return 2 * self.x

        class Pair(typing.NamedTuple):
            x: int
            y: int = 2

        class Colour(enum.Enum):
            RED = 1

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @functools.singledispatch
        def kind(value):
            return "other"

        kind.register(int, lambda value: "int")

        with meshvisor.Executor(2, max_tasks_per_child=2) as pool:
            def run(*call):
                return pool.submit(*call).result()

            for _ in range(3):
                assert run(lambda d: (dataclasses.asdict(d), d.double), Data(1)) == (
                    {"x": 1, "more": []}, 2)
                assert repr(run(lambda pair: pair._replace(x=5), Pair(1))) == "Pair(x=5, y=2)"
                assert run(lambda: Colour(1)) is Colour.RED
                assert run(fibonacci, 80) == run(lambda: fibonacci(80)) == fibonacci(80)
                assert run(lambda: (kind(1), kind(""))) == ("int", "other")
            draws = pool.map(lambda _: (randint(0, 2**60), random(), rand()), range(8))
            assert [len(set(column)) for column in zip(*draws)] == [8, 8, 8]
            with multiprocessing.get_context("fork").Manager() as manager:
                run(lambda queue: queue.put(1), queue := manager.Queue())
                assert queue.get() == 1
            ours, theirs = multiprocessing.Pipe()
            run(lambda pipe: pipe.send("hello"), theirs)
            assert ours.poll() and ours.recv() == "hello"
        """)


def test_a_preloaded_module_is_imported_once_whatever_crashes(hosts):
    (hosts.folder / "heavy.py").write_text("print('imported')")
    done = hosts.run("""
        def work(number):
            import heavy
            return os.abort() if number % 10 == 0 else number

        with meshvisor.Executor(2, preload=["heavy"]) as pool:
            print(sum(bool(f.exception()) for f in [pool.submit(work, i) for i in range(100)]))
        """)
    assert (done.stdout, done.stderr) == ("10\n", "imported\n")


def test_a_preloaded_module_that_starts_a_thread_still_has_it(hosts):
    (hosts.folder / "busy.py").write_text(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "threads = ThreadPoolExecutor(1)\nthreads.submit(abs, 1).result()")
    hosts.run("""
        def work():
            import busy
            return busy.threads.submit(abs, -2).result()

        with meshvisor.Executor(1, preload=["busy"]) as pool:
            assert pool.submit(work).result() == 2
        """)


def test_a_crash_is_a_crash_where_comparing_bytes_is_an_error(hosts):
    done = hosts.run("""
        if not sys.flags.bytes_warning:
            os.execv(sys.executable, [sys.executable, "-bb", *sys.argv])
        with meshvisor.Executor(1) as pool:
            print(type(pool.submit(os._exit, 3).exception()).__name__)
        """)
    assert done.stdout == "Crashed\n"


def test_memory_is_bounded_by_mem_mb(hosts):
    hosts.run("""
        with meshvisor.Executor(1, mem_mb=200) as pool:
            assert type(pool.submit(lambda: len(b"x" * 2**29)).exception()) is MemoryError
            assert pool.submit(lambda: len(b"x" * 2**20)).result() == 2**20
        """)


def test_a_map_of_a_generator_keeps_memory_flat(hosts):
    hosts.run("""
        import resource

        peaks = []
        with meshvisor.Executor(2) as pool:
            for wanted, got in enumerate(pool.map(abs, (-i for i in range(300_001)))):
                assert got == wanted
                if got in (50_000, 300_000):
                    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        assert peaks[1] - peaks[0] < 4096, peaks  # KiB
        """)


@pytest.mark.parametrize("place", [
    "thread = threading.Thread(target=use); thread.start(); thread.join()",
    "child = FORK.Process(target=use, daemon=True); child.start(); child.join()",
    "use() if os.fork() == 0 else os.wait()",
    "signal.signal(signal.SIGCHLD, signal.SIG_IGN); use()",
    "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); use()",
    "os.close(0); os.close(2); use()",
], ids=["thread", "daemonic", "forked", "SIGCHLD ignored", "signals blocked", "no streams"])
def test_a_pool_can_be_made_anywhere(hosts, place):
    assert hosts.run(f"""
        import multiprocessing, signal, threading

        FORK = multiprocessing.get_context("fork")

        def use():
            with meshvisor.Executor(1) as pool:
                print(pool.submit(os.abort).exception().signal, pool.submit(abs, -1).result())

        {place}
        """).stdout == f"{int(signal.SIGABRT)} 1\n"


def test_a_forked_child_gets_a_pool_of_its_own_and_spares_its_parents(hosts):
    hosts.run("""
        def wait():
            while not os.path.exists("gate"):
                time.sleep(0.002)
            return os.getppid()

        pool = meshvisor.Executor(1)
        supervisor = pool.submit(os.getppid).result()
        futures = [pool.submit(wait) for _ in range(100)]
        futures[0].add_done_callback(lambda _: os.mkdir("once"))
        if (child := os.fork()) == 0:
            assert all(future.done() for future in futures) and not os.path.exists("once")
            assert all(type(future.exception()) is meshvisor.Disconnected for future in futures)
            assert pool.submit(os.getppid).result() != supervisor
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        open("gate", "w").close()
        assert {future.result() for future in futures} == {supervisor}
        """)


@pytest.mark.parametrize("place", [
    "use()", "child = FORK.Process(target=use); child.start(); child.join()"
], ids=["main", "multiprocessing"])
def test_the_interpreter_finishes_its_futures_before_it_cleans_up(hosts, place):
    done = hosts.run(f"""
        import atexit, multiprocessing

        FORK = multiprocessing.get_context("fork")

        def work(data, number):
            time.sleep(0.05)
            open(f"ran-{{number}}", "w").close()
            return data

        def use():
            global pool
            pool, data = meshvisor.Executor(2), bytes(60 << 20)
            for number in range(3):
                pool.submit(work, data, number)

        {place}
        atexit.register(lambda: print(sum(name.startswith("ran-") for name in os.listdir())))
        """)
    assert done.stdout == "3\n" and not hosts.site.processes()


HANGS = """
    import subprocess

    def hang(number):
        subprocess.Popen(["sleep", "600"])
        print("hanging")
        time.sleep(600)

    pool = meshvisor.Executor(2, sandbox={sandbox})
    """


def await_hanging(process):
    errors = processes.PipeReader(process.stderr)
    assert [errors.line(), errors.line()] == ["hanging"] * 2


@pytest.mark.parametrize("waiting", [
    "with pool: pool.submit(hang, 0); pool.submit(hang, 1).result()",
    "with pool: list(pool.map(hang, range(20_000)))",
    "with pool: pool.map(hang, range(9))",
    "pool.submit(hang, 0); pool.submit(hang, 1).result()",
], ids=["result", "map", "shutdown", "no with"])
def test_ctrl_c_interrupts_only_the_caller_and_ends_the_tasks(hosts, waiting):
    process = hosts.begin(HANGS.format(sandbox=False) + waiting, start_new_session=True)
    await_hanging(process)
    wait_until(lambda: processes.proc_status(process.pid)["State"][0] == "S")
    os.killpg(process.pid, signal.SIGINT)
    errors = hosts.site.finish(process, -signal.SIGINT).stderr
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == 1


def test_interruptions_at_any_moment_lose_no_future(hosts):
    hosts.run("""
        import concurrent.futures, random, signal

        class Stop(BaseException):
            pass

        def stop(number, frame):
            raise Stop

        signal.signal(signal.SIGALRM, stop)
        random.seed(1)
        with meshvisor.Executor(2) as pool:
            for number in range(3000):
                future = pool.submit(abs, number)
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 40e-6))
                    future.result()
                    while True:
                        time.sleep(0.001)
                except Stop:
                    assert concurrent.futures.wait([future], 30).done and future.result() == number
        """)


@pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=sandboxes.needs_landlock)])
def test_sigkill_to_the_host_leaves_nothing(hosts, sandbox):
    process = hosts.begin(HANGS.format(sandbox=sandbox) + """
    pool.map(hang, range(2))
    if os.fork() == 0:  # a child must not keep them alive
        sys.stdin.read()
        os._exit(0)
    time.sleep(600)
    """, env={"PYTHONWARNINGS": "ignore::DeprecationWarning"})  # of a fork beside a thread
    await_hanging(process)
    family, generation = set(), {pid for pid in processes.children(process.pid)
                                 if processes.proc_file(pid, "comm") == b"meshvisord\n"}
    while generation:
        family |= generation
        generation = set().union(*map(processes.children, generation))
    assert len(family) == 6  # the supervisor, a template, and two workers with a child each
    process.kill()
    wait_until(lambda: not any(map(processes.is_alive, family)))
    process.stdin.close()
    process.wait(PATIENCE_SECONDS)


USES_A_POOL = f"""
    for sandbox in False, {sandboxes.ABI > 0}:
        for most in None, 1:
            with meshvisor.Executor(1, sandbox=sandbox, max_tasks_per_child=most) as pool:
                assert pool.submit(len, bytes(8 << 20)).result() == 8 << 20
    """


@pytest.mark.parametrize("folder", ["/no/such", "/proc", "relative", "{}/" + "long/" * 300],
                         ids=["missing", "read-only", "relative", "long"])
def test_any_tmpdir_will_do(hosts, folder):
    if "{}" in folder:
        os.makedirs(folder := folder.format(hosts.folder))
    hosts.run(USES_A_POOL, env={"TMPDIR": folder})


def test_it_needs_no_folder_that_can_be_written(hosts):
    script = ('for folder in /tmp /var/tmp /dev/shm; do mount --rbind $folder $folder &&'
              ' mount -o remount,bind,ro $folder || exit; done; cd "$PWD"; ! touch x && exec "$@"')
    hosts.run(USES_A_POOL, wrapper=[*processes.unshare("--mount"), "sh", "-c", script, "sh"])


def test_an_idle_pool_wakes_only_its_supervisor(hosts):
    process = hosts.begin("""
        pool = meshvisor.Executor(2)
        print(sum(pool.map(abs, range(1000))))
        sys.stdin.read()
        """)
    assert processes.PipeReader(process.stdout).line() == "499500"
    [supervisor] = processes.children(process.pid)

    def wakes(*pids):
        return sum(int(thread["voluntary_ctxt_switches"]) for pid in pids
                   for thread in processes.threads(pid))

    def sleeps_through_a_tick():
        others = process.pid, *processes.children(supervisor)
        before = wakes(*others)
        for _ in range(2):
            ticks = wakes(supervisor)
            wait_until(lambda: wakes(supervisor) > ticks)
        return len(others) == 4 and wakes(*others) == before

    wait_until(sleeps_through_a_tick)
    hosts.site.finish(process)
