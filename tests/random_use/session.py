"""One seeded session of random use of the real app: `python -m tests.random_use.session SEED EVENTS`.

It prints a line of JSON with what it sent and what went wrong. It runs in a process of its own, fenced into
a scratch folder and loopback, so that no key can touch the files, clipboard or account of whoever runs it.
"""

import asyncio
import faulthandler
import gc
import ipaddress
import json
import os
import subprocess
import sys
import tempfile
import traceback
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from random import Random

import psutil
from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key, key_to_character
from textual.widgets import Input

from k2tui.config import Paths
from k2tui.emulator import LocalK2
from k2tui.errors import LeftBehind
from k2tui.tui.app import K2App
from k2tui.tui.context import Launch, Outcome
from k2tui.tui.widgets.filter_box import FilterInput
from k2tui.workspace.resume_file import claim_latest, kept_runs
from k2tui.workspace.workspace import Workspace
from tests.random_use import worlds
from tests.random_use.routes import ROUTES, awaits_an_answer, events_of, places_in

_PROJECT = Path(__file__).parents[2]
_FROZEN_S = 60
_ROUTE_SHARE = 0.15  # of the bursts that could start one
_ROUTE_PAUSE_S = 0.1
_MOST_PAUSES_FOR_AN_ANSWER = 20
_LONGEST_BURST = 80
_SIZES = [(80, 24), (80, 24), (80, 24), (100, 30), (120, 36), (60, 15), (30, 8), (3, 2), (200, 50)]
_RARE = {"q": 0.02, "ctrl+c": 0.002, "ctrl+q": 0.002, "ctrl+w": 0.3, "escape": 4, "enter": 3}
_ANYWHERE = ["escape", "enter", "tab", "shift+tab", "space", "backspace", "down", "up", "ctrl+s", "ctrl+p"]
_HELD = ["down", "up", "left", "right", "pagedown", "pageup", "backspace"]


class RandomUser:
    """Sends bursts of input with no pause inside them, as a terminal does over a slow link."""

    def __init__(self, seed, count):
        self.random = Random(seed)
        self.sent = Counter()
        self.places = Counter()
        self.bindings = set()
        self.latest = deque(maxlen=6)
        self.problems = []
        self._count = count
        self._route = deque()  # the bursts that are left of it
        self._untaken_routes = []

    @property
    def is_done(self):
        return self.sent.total() >= self._count or bool(self.problems)

    async def use(self, app, k2):
        while app.is_running and not (self.is_done or app.bugs):
            faulthandler.dump_traceback_later(2 * _FROZEN_S, exit=True, file=sys.__stderr__)
            self.places.update(places_in(app))
            if not self._route and self.random.random() < _ROUTE_SHARE:
                self._start_route()
            is_on_route = bool(self._route)
            burst = events_of(self._route.popleft()) if is_on_route else self._burst(app)
            self.latest.append(f"{type(app.screen).__name__}, {type(app.focused).__name__}: {burst!s:.2000}")
            for kind, *details in burst:
                self.sent[kind] += 1
                getattr(self, f"_{kind}")(app, *details)
            if self.random.random() < 0.1:
                worlds.disturb(k2, self.random)
            await self._wait_until_handled(app)
            if is_on_route:
                await asyncio.sleep(_ROUTE_PAUSE_S)
            if not burst:
                await self._wait_for_an_answer(app)
        app.exit()

    async def _wait_for_an_answer(self, app):
        for _ in range(_MOST_PAUSES_FOR_AN_ANSWER):
            if app.is_running and awaits_an_answer(app):
                await asyncio.sleep(_ROUTE_PAUSE_S)

    def _start_route(self):
        """Takes every route once before it takes any again."""
        if not self._untaken_routes:
            self._untaken_routes = self.random.sample(list(ROUTES), len(ROUTES))
        self._route.extend(ROUTES[self._untaken_routes.pop()])

    def _burst(self, app):
        """Its keys are those of the bindings that are in force, so a new key or screen is used at once."""
        random, (width, height) = self.random, app.size
        bound = app.active_bindings
        keys = [*sorted(bound), *_ANYWHERE]
        names = {key: f"{type(active.node).__name__} {key}" for key, active in bound.items()}
        untried = {key for key, name in names.items() if name not in self.bindings}
        weights = [_RARE.get(key, 4 if key in untried else 1) for key in keys]
        is_typing = app.focused is not None and app.focused.check_consume_key("a", "a")
        burst = [("key", "escape")] * (len(app.screen_stack) > 1 and random.random() < 0.15)
        while len(burst) < _LONGEST_BURST:
            kind = random.choices(
                ["key", "held", "text", "paste", "click", "wheel", "resize"],
                [30, 9, 50 if is_typing else 0.3, 8 if is_typing else 0.5, 5, 2, 0.3],
            )[0]
            if kind in ("key", "held"):
                [key] = random.choices(keys, weights) if kind == "key" else random.choices(_HELD)
                burst += [("key", key)] * (
                    random.randint(2, 60) if kind == "held" else random.choice([1, 1, 1, 2])
                )
                self.bindings.update([names[key]] if key in names else [])
            elif kind == "text":
                burst += [("key", letter) for letter in random.choice(worlds.TEXTS)[:_LONGEST_BURST]]
            elif kind == "paste":
                burst.append((kind, random.choice(worlds.TEXTS)))
            elif kind == "resize":
                burst.append((kind, *random.choice(_SIZES)))
            else:
                times = random.choice([1, 1, 2] if kind == "click" else [1, 5, 20])
                place = random.randrange(width), random.randrange(height), random.random() < 0.5
                burst += [(kind, *place)] * times
            if random.random() < 0.3:
                break
        return burst

    def _key(self, app, key):
        name, character = (_character_to_key(key), key) if len(key) == 1 else (key, key_to_character(key))
        app.post_message(events.Key(name, character))

    def _paste(self, app, text):
        app.post_message(events.Paste(text))

    def _click(self, app, x, y, drags):
        app.post_message(_mouse(events.MouseDown, x, y))
        if drags and x % 4 == 0:
            y //= 2
            app.post_message(_mouse(events.MouseMove, x, y))
        app.post_message(_mouse(events.MouseUp, x, y))

    def _wheel(self, app, x, y, down):
        app.post_message(_mouse(events.MouseScrollDown if down else events.MouseScrollUp, x, y))

    def _resize(self, app, width, height):
        app._driver._size = size = Size(width, height)
        app.post_message(events.Resize(size, size))

    async def _wait_until_handled(self, app):
        queued = asyncio.Event()
        app.call_later(queued.set)
        try:
            async with asyncio.timeout(_FROZEN_S):
                while app.is_running and (app._waiting_keys or not queued.is_set()):
                    await asyncio.sleep(0.002)
        except TimeoutError:
            stacks = (_stack(task) for task in asyncio.all_tasks())
            self.problems.append("It froze, with these tasks:\n" + "\n".join(sorted(set(stacks))))
            raise
        await asyncio.sleep(self.random.choice([0, 0, 0, 0, 0.005, 0.05]))  # lets answers arrive, or not


def _mouse(kind, x, y):
    return kind(None, x, y, 0, 0, 1, False, False, False, screen_x=x, screen_y=y)


def _stack(task):
    names, waiting = [], task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        names.append(f"{frame.f_code.co_qualname}:{frame.f_lineno}")
        waiting = waiting.cr_await
    return " > ".join(names)


def _fence_in(scratch, problems):
    """Keeps typed paths and the clipboard inside `scratch`, and refuses and reports any other way out."""
    os.chdir(scratch)
    for name in list(os.environ):
        if name.startswith(("CLOUDFLARE_", "K2_", "K2TUI_", "XDG_")) or name.upper().endswith("_PROXY"):
            del os.environ[name]
    os.environ.update(HOME=scratch, TMPDIR=scratch, PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring")
    os.environ.update({f"XDG_{kind}_HOME": scratch for kind in ("CONFIG", "STATE", "CACHE", "DATA")})
    os.environ["SSH_TTY"] = "random"  # so that a copy goes to the terminal, and there is none
    sys.dont_write_bytecode = True
    Input.validate_value = lambda self, text: (
        text if isinstance(self, FilterInput) else text.translate(str.maketrans("/\\~", "___"))
    )

    def is_allowed(event, details):
        if event == "open" and isinstance(details[0], str | Path) and details[2] & (os.O_WRONLY | os.O_RDWR):
            return details[0] == os.devnull or Path(details[0]).absolute().is_relative_to(scratch)
        if event == "socket.getaddrinfo":
            with suppress(ValueError):
                return ipaddress.ip_address(os.fsdecode(details[0])).is_loopback
            return False
        return event != "subprocess.Popen" or details[0] == sys.executable

    def refuse_others(event, details):
        if not is_allowed(event, details):
            problems.append(f"It tried to leave the fence: {event} {details[0]!r}")
            raise PermissionError

    sys.addaudithook(refuse_others)


async def _run_app(user, k2, settings, launch):
    """Runs the app until the user quits or has sent enough. Returns its outcome."""
    outcome = None
    with suppress(LeftBehind):  # which the caller checks
        async with Workspace(settings, Paths.default()) as workspace:
            app = K2App(workspace, launch)
            try:
                outcome = await app.run_async(
                    headless=True, size=(80, 24), auto_pilot=lambda _: user.use(app, k2)
                )
                gc.collect()  # a task that failed unseen is reported when it is collected
            except Exception as error:  # noqa: BLE001 - it is reported with the input that led to it
                app.bugs["crash"] = error
            user.problems += ["".join(traceback.format_exception(bug)) for bug in app.bugs.values()]
            worlds.calm(k2)
    if launch.resumed:
        launch.resumed.folder.release(keep_contents=True)
    return outcome


async def _use_a_world(user):
    """Runs the app in a new world, mostly resumes it if it left notes, and checks what is left."""
    with LocalK2(seed=user.random.randrange(1 << 32)) as k2:
        os.environ["CLOUDFLARE_API_BASE_URL"] = k2.api_base_url
        settings, launch = worlds.start(k2, user.random)
        while not user.is_done:
            outcome = await _run_app(user, k2, settings, launch)
            runs = kept_runs(Paths.default())
            user.problems += map(str, runs.problems)
            wants_to_resume = outcome is Outcome.RESUME or user.random.random() < 0.7
            if not (runs.ended and wants_to_resume) or user.is_done:
                break
            ended = claim_latest(runs)
            launch = Launch(files=ended.run.files, resumed=ended)
        left = [
            name for stream in k2.streams.values() for name in stream.names() if name.startswith("k2tui-")
        ]
        left += [*Paths.default().captures.glob("*"), *psutil.Process().children()]
        user.problems += [f"It left {leftover}" for leftover in left]
        user.problems += ["It consumed from production"] * ("production" in k2.audit.touched)


def main(seed, count):
    gc.set_threshold(50_000)
    user = RandomUser(seed, count)
    with tempfile.TemporaryDirectory(prefix="k2tui-random-") as scratch:
        _fence_in(scratch, user.problems)
        while not user.is_done:
            asyncio.run(_use_a_world(user))
    if user.problems:
        user.problems.append("\n".join([f"The last bursts of seed {seed}:", *user.latest]))
    result = {"sent": user.sent, "places": user.places, "bindings": sorted(user.bindings)}
    print(json.dumps(result | {"problems": user.problems}))


def run_session(seed, count, program=("-m", "tests.random_use.session")):
    """Runs `main` in a process of its own, and returns its report. One whose event loop is stuck dies."""
    command = [sys.executable, *program, str(seed), str(count)]
    env = os.environ | {"TEXTUAL_FPS": "15"}  # each burst still ends with a frame
    ended = subprocess.run(command, capture_output=True, text=True, check=False, env=env, cwd=_PROJECT)
    if ended.returncode:
        return {"sent": {}, "places": {}, "bindings": [], "problems": [f"Seed {seed} died:\n{ended.stderr}"]}
    return json.loads(ended.stdout)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
