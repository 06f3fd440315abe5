"""A project from django-admin startproject that runs while snowflake-migrate changes its keys."""

import shlex

import pytest

from client_run import generated_ids, orm_recipes
from harness import one

pytestmark = pytest.mark.slow

# conda-forge has no django-simple-history, so only the system's Django keeps history.
SETTINGS = """
import importlib.util, os
HAS_HISTORY = bool(importlib.util.find_spec("simple_history"))
INSTALLED_APPS += ["blog"] + ["simple_history"] * HAS_HISTORY
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": None,
                         "NAME": os.environ["PGDATABASE"]}}
ALLOWED_HOSTS = ["testserver"]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
from blog.keys import DEFAULT_AUTO_FIELD
"""
MODELS = """
from django.conf import settings
from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models
if settings.HAS_HISTORY:
    from simple_history.models import HistoricalRecords

class Comment(models.Model):
    content_type = models.ForeignKey(ContentType, models.CASCADE)
    object_id = models.PositiveIntegerField()
    subject = GenericForeignKey()
    body = models.TextField()

class Post(models.Model):
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="posts")
    readers = models.ManyToManyField(settings.AUTH_USER_MODEL)
    comments = GenericRelation(Comment)
    title = models.TextField()
    if settings.HAS_HISTORY:
        history = HistoricalRecords()
"""
WIDE_MODELS = MODELS.replace("PositiveIntegerField", "PositiveBigIntegerField")
NEXT_MODELS = """
    pinned = models.BooleanField(default=False)

class Like(models.Model):
    post = models.ForeignKey(Post, models.CASCADE)
"""
ADMIN = """
from django.contrib import admin
from blog.models import Post
admin.site.register(Post)
"""
PROCESS = """
import json, os, sys, django
os.environ["DJANGO_SETTINGS_MODULE"] = "project.settings"
django.setup()
from django.conf import settings
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import User
from django.test import Client
from blog.models import Comment, Post

def sign_up(name):
    "A new user logs in, and writes a post in the admin and edits it."
    user, browser = User.objects.create_superuser(name, password="secret"), Client()
    def submit(path, **form):
        assert browser.post(path, form).headers["Location"] in ("/admin/", "/admin/blog/post/")
    submit("/admin/login/", username=name, password="secret", next="/admin/")
    submit("/admin/blog/post/add/", author=user.pk, readers=[user.pk], title="draft")
    post = user.posts.get()
    submit(f"/admin/blog/post/{post.pk}/change/", author=user.pk, readers=[user.pk], title=name)
    Comment.objects.create(subject=post, body=name)

def whole_posts():
    "The titles of the posts that are still tied to all that sign_up made."
    return sorted(
        post.title for post in Post.objects.all()
        if post.author == post.readers.get() == User.objects.get(username=post.title)
        and [comment.subject for comment in post.comments.filter(body=post.title)] == [post]
        and (not settings.HAS_HISTORY
             or [old.title for old in post.history.all()] == [post.title, "draft"]))

for line in sys.stdin:
    print(json.dumps(eval(json.loads(line))), flush=True)
"""


class Project:
    def __init__(self, app, python, models, auto_field):
        self.app, self.python = app, python
        self.succeed("-m", "django", "startproject", "project", ".")
        with (app.folder / "project/settings.py").open("a") as settings:
            settings.write(SETTINGS)
        app.write({"blog/__init__.py": "", "blog/migrations/__init__.py": "",
                   "blog/admin.py": ADMIN})
        self.change_models(models, auto_field)
        self.succeed("manage.py", "migrate")

    def succeed(self, *args):
        result = self.app.start(self.python, *args)
        assert result.returncode == 0, result.stdout + result.stderr

    def change_models(self, models, auto_field="BigAutoField"):
        self.app.write({"blog/models.py": models,
                        "blog/keys.py": f"DEFAULT_AUTO_FIELD = 'django.db.models.{auto_field}'"})
        self.succeed("manage.py", "makemigrations", "--no-input")

    def process(self):
        return self.app.process(self.python, "-c", PROCESS)

    def assert_next_migration_runs(self, *titles):
        self.change_models(WIDE_MODELS + NEXT_MODELS)
        self.succeed("manage.py", "migrate")
        with self.process() as restarted:
            restarted("sign_up('last')")
            restarted("Post.objects.get(title='last').like_set.create().pk")
            assert restarted("whole_posts()") == sorted([*titles, "last"])
        assert one(self.app.db, "SELECT post_id FROM blog_like") == generated_ids(
            self.app.db, "blog_post")[1]


def history_options(app):
    """A history table's own key is an AutoField in every project."""
    has_history = one(app.db, "SELECT to_regclass('blog_historicalpost') IS NOT NULL")
    return ["--exclude=blog_historicalpost"] * has_history


def test_a_32_bit_project_in_the_manual_s_order(app, python):
    migrate, fake = map(shlex.split, orm_recipes("A whole Django project", "sh")[0].splitlines())
    project = Project(app, python, MODELS, "AutoField")
    with project.process() as old:
        old("sign_up('before')")
        assert "--accept=narrow_model" in app.migrate("--all", status=1)
        assert old("whole_posts()") == ["before"]
    project.change_models(WIDE_MODELS)
    with project.process() as running:
        running("sign_up('deployed')")
        app.migrate(*[arg for arg in migrate[1:] if "--exclude" not in arg or history_options(app)])
        running("sign_up('after')")
        assert running("whole_posts()") == ["after", "before", "deployed"]
    assert one(app.db, "SELECT max(id) FROM auth_user") == 3
    project.succeed(*fake[1:])
    project.assert_next_migration_runs("before", "deployed", "after")


def test_a_64_bit_project_needs_no_change(app, python):
    project = Project(app, python, WIDE_MODELS, "BigAutoField")
    with project.process() as running:
        running("sign_up('before')")
        page = app.migrate("--all", "--dry-run", *history_options(app))
        assert len(page.splitlines()) < 50 and "auth_user.id" in page
        app.migrate("--all", *history_options(app))
        running("sign_up('after')")
        assert running("whole_posts()") == ["after", "before"]
    project.assert_next_migration_runs("before", "after")
