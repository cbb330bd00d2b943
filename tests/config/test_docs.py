from k2tui.account.access import PURPOSES
from k2tui.config import Flags, load_settings
from tests.support.docs import examples, page


def test_the_pages_profile_loads_as_it_reads(paths):
    paths.profiles.write_text(*examples("configuration.md", "toml"))
    settings = load_settings(Flags(), {}, paths, saved_token=False)
    assert (settings.profile, settings.stream, settings.read_only) == ("prod", "orders", True)
    assert settings.capture_limit == 10_000_000_000


def test_the_page_names_the_permissions_that_the_app_does():
    for permission, purpose in PURPOSES.items():
        assert f"| {permission} | {purpose} |" in page("configuration.md")
