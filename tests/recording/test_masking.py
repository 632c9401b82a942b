"""Secrets stay out of command lines, and people out of request names."""

import shlex

import pytest

from perflat.probes.requests.path_names import PathNames
from perflat.recording.masking import masked_command
from tests.synthetic import Synthetic


@pytest.mark.parametrize(
    "command",
    [
        "serve --api-key=*** --port 80",
        "serve --hf_token *** --db-password *** --port 80",
        "serve '--password=***'",
        "env PGPASSWORD=*** 'AWS_SECRET_ACCESS_KEY=***' serve",
        "java -Dspring.datasource.password=*** --authToken=***",
        "train wandb.key=*** lr=0.1",
        "psql postgresql://app:***@db:5432/shop redis://:***@cache",
        "git clone https://***@example.com/a.git",
        "curl 'https://example.com/a?access_token=***&page=2'",
        "sh -c 'TOKEN=*** serve --api-key *** --port 80; echo done'",
        "sudo /usr/bin/mysqldump -u app -p*** shop",
        "sshpass -p *** ssh -p 22 host",
        "redis-cli -h cache -a *** ping",
        "curl -s -u app:*** https://example.com",
        "sh -c 'mysql -p*** shop | grep -pattern'",
    ],
)
def test_secrets_are_masked_and_the_rest_is_kept(command):
    assert masked_command(shlex.split(command.replace("***", "hunter2"))) == shlex.split(command)


@pytest.mark.parametrize(
    "word",
    [
        "Authorization: Bearer hunter2",
        '{"model": "a", "api_key": "hunter2 hunter2"}',
        "curl -H 'X-Api-Key: hunter2' -H \"Authorization: Basic hunter2\"",
        "--password=hunter2 hunter2",
        "mysql://app:hunter2@hunter2/hunter2@db",
        "login(password='hunter2 hunter2')",
        "--config=host=db;Pwd=hunter2",
        'echo "{\\"token\\": \\"hunter2\\"}"',
    ],
)
def test_secrets_within_one_argument(word):
    (masked,) = masked_command([word])
    assert "hunter2" not in masked and masked[:4] == word[:4]


def test_ordinary_arguments_stay():
    words = shlex.split(
        "python tokenize.py --max-tokens 64 --tokenizer=bert --use-auth-token --batch 8 --keys a,b monkey=1 "
        "http://localhost:8000/users/a@example.com ssh://git@example.com/a -p 80 mysql -p shop"
    )
    assert masked_command(words) == words


def test_a_secret_never_reaches_the_file(perflat):
    perflat.run("record", "--", "true", "--api-key=hunter2")
    content = (perflat.folder / "perflat.data").read_bytes()
    assert b"--api-key=***" in content and b"hunter2" not in content


def test_a_recording_that_holds_a_secret_does_not_show_it():
    profile = Synthetic(10, command=["serve", "--token", "hunter2"]).profile()
    assert profile.recording.meta["command"] == ["serve", "--token", "***"]


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("/users/someone@example.com/inbox", "/users/{id}/inbox"),
        ("/users/alice/posts", "/users/{id}/posts"),
        ("/password-reset/abcdef", "/password-reset/{id}"),
        ("/r/Zq9xK2", "/r/{id}"),
        ("/mail/a%40example.com/", "/mail/{id}/"),
        ("/@alice/~bob/john.doe/Jane Doe/иван", "/{id}/{id}/{id}/{id}/{id}"),
        ("/call/+1-555-0100/from/192.0.2.1", "/call/{id}/from/{id}"),
        ("/users/me", None),
        ("/api/v1/models/resnet50:predict", None),
        ("/static/app.min.js", None),
        ("/.well-known/health_check/getStatus", None),
    ],
)
def test_only_the_words_of_a_route_stay_in_a_requests_name(path, name):
    assert PathNames().name("GET", path) == f"GET {name or path}"
