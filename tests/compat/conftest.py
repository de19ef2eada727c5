"""These tests use the helpers of the integration tests."""

import pytest

pytest.register_assert_rewrite("client", "supervisor")
