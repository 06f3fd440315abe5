"""An Active Record application that runs while snowflake-migrate changes its keys."""

import contextlib
import shlex

import pytest

from client_run import generated_ids, orm_recipes, skip_without
from harness import one, wait_until

pytestmark = pytest.mark.slow

MODELS = """
require "json"
require "active_record"
ActiveRecord::Base.establish_connection(adapter: "postgresql", database: ENV["PGDATABASE"])
ActiveRecord::Migration.verbose = false

class ApplicationRecord < ActiveRecord::Base
  self.abstract_class = true
end
class User < ApplicationRecord
  has_many :posts
  has_many :comments, as: :commentable
end
class Post < ApplicationRecord
  belongs_to :user
  has_many :comments, as: :commentable
end
class Comment < ApplicationRecord
  belongs_to :commentable, polymorphic: true
end

def db_migrate
  ActiveRecord::MigrationContext.new("migrate", ActiveRecord::SchemaMigration).migrate.size
end

def sign_up(name)
  user = User.create!(name: name)
  post = User.find_by!(name: name).posts.create!(title: "draft")
  Post.find(post.id.to_s).update!(title: "by #{name}")
  [user, post].each { |parent| parent.comments.create!(body: "for #{name}") }
  Post.find(post.id).dup.update!(title: "copy")
end

def site
  User.includes(:comments, posts: :comments).to_h do |user|
    [user.name, [user.comments.map(&:body),
                 user.posts.to_h { |post| [post.title, post.comments.map(&:body)] }]]
  end
end
"""
LOOP = """
STDOUT.sync = true
STDIN.each_line do |code|
  puts JSON.generate(eval(JSON.parse(code)))
rescue ActiveRecord::ActiveRecordError => error
  warn error.message
  puts JSON.generate(error.class.name)
end
"""
FIRST_MIGRATION = """
class CreateSite < ActiveRecord::Migration[6.1]
  def change
    create_table(:users, id: KEY) { |t| t.text :name; t.timestamps }
    create_table :posts, id: KEY do |t|
      t.references :user, type: REFERENCE, foreign_key: true
      t.text :title
      t.timestamps
    end
    create_table :comments, id: KEY do |t|
      t.references :commentable, type: REFERENCE, polymorphic: true
      t.text :body
    end
  end
end
"""
NEXT_MIGRATION = """
class AddLikes < ActiveRecord::Migration[6.1]
  def change
    add_column :posts, :likes, :integer, default: 0
    add_reference :comments, :user, foreign_key: true
  end
end
"""
NO_PREPARED_STATEMENTS = """
ActiveRecord::Base.establish_connection(
  adapter: "postgresql", database: ENV["PGDATABASE"], prepared_statements: false)
"""
START_SIGN_UPS = """
$saved = []
$writer = Thread.new do
  (1..).each do |number|
    break if $stop
    sleep 0.02
    User.transaction { sign_up("user #{number}") }
    $saved << "user #{number}"
  rescue ActiveRecord::StatementInvalid
    next
  end
end
nil
"""
TABLES = ["users", "posts", "comments"]


@pytest.fixture
def rails(app):
    """Starts a process, with more code if given, that has read its tables' column types."""
    skip_without("ruby-activerecord and ruby-pg", ["ruby", "-e", "gem 'activerecord'; gem 'pg'"])
    with contextlib.ExitStack() as processes:
        def start(code=""):
            process = processes.enter_context(app.process("ruby", "-e", MODELS + code + LOOP))
            assert process("db_migrate; [User, Post, Comment].each(&:new); site.class") == "Hash"
            return process

        yield start


def create_site(app, key, reference):
    app.write({"migrate/1_create_site.rb":
               FIRST_MIGRATION.replace("KEY", key).replace("REFERENCE", reference)})


def site_of(*names):
    return {name: [[f"for {name}"], {f"by {name}": [f"for {name}"], "copy": []}] for name in names}


def assert_next_migration_runs(app, process):
    app.write({"migrate/2_add_likes.rb": NEXT_MIGRATION})
    assert process("db_migrate") == 1
    assert process("sign_up('last')") is True
    assert one(app.db, "SELECT max(id) FROM users") in generated_ids(app.db, "users")


@pytest.mark.parametrize("key, reference", [(":serial", ":integer"), (":bigserial", ":integer")])
def test_widening_in_the_manual_s_order(app, rails, key, reference):
    widen, _, activate = orm_recipes("Widening under Rails", "sh")[0].splitlines()
    create_site(app, key, reference)
    old = rails()
    old("sign_up('before')")
    app.migrate(*shlex.split(widen)[1:])
    old("sign_up('widened')")
    restarted = rails()
    app.migrate(*shlex.split(activate)[1:])
    restarted("sign_up('after')")
    assert restarted("site") == site_of("before", "widened", "after")
    assert [len(generated_ids(app.db, table)) for table in TABLES] == [1, 2, 2]
    assert_next_migration_runs(app, restarted)


def test_64_bit_keys_need_no_restart(app, rails):
    create_site(app, ":bigserial", ":bigint")
    running = rails()
    running("sign_up('before')")
    app.migrate("--all")
    running("sign_up('after')")
    assert running("site") == site_of("before", "after")
    assert [len(generated_ids(app.db, table)) for table in TABLES] == [1, 2, 2]
    assert_next_migration_runs(app, running)


def test_a_process_that_saw_uuids_loses_writes_after_a_renumbering(app, rails):
    create_site(app, ":uuid", ":uuid")
    old = rails()
    old("sign_up('before')")
    app.migrate("--all")
    assert old("site") == site_of("before")
    assert "restart_clients" in app.migrate("--all", "--renumber")
    assert old("[User.first.id, User.first.update(name: 'lost')]") == [None, True]
    assert one(app.db, "SELECT name FROM users") == "before"
    assert old("Post.create!(user: User.first).user_id") is None
    assert rails()("Post.first.dup.save") == "ActiveRecord::RecordNotUnique"


def test_renumbering_in_the_manual_s_order_loses_no_write(app, rails):
    recipe = orm_recipes("Renumbering UUIDs under Rails", "ruby")[0]
    create_site(app, ":uuid", ":uuid")
    running = rails(NO_PREPARED_STATEMENTS + recipe)
    running("sign_up('before')")
    uuid = running("($held = Post.find_by!(title: 'by before')).id")
    running(START_SIGN_UPS)
    wait_until(lambda: running("$saved.size"))
    app.migrate("--all", "--renumber")
    at_swap = running("$saved.size")
    wait_until(lambda: running("$saved.size") > at_swap + 2)
    saved = running("$stop = true; $writer.join; $saved")

    for stale in ("$held.update(title: 'lost')", "$held.comments.create", "$held.destroy",
                  f"Post.find('{uuid}')"):
        assert running(stale) == "ActiveRecord::StatementInvalid"
    restarted = rails(recipe[recipe.index("class Post"):])
    assert restarted("sign_up('restarted')") is True
    for process in running, restarted:
        assert process("site") == site_of("before", *saved, "restarted")
        assert process(f"Post.find_by(id_old: '{uuid}').title") == "by before"
        assert process("Post.first.tap(&:attributes).changed?") is False
    assert_next_migration_runs(app, restarted)
