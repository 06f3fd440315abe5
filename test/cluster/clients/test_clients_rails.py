"""The Rails recipes and traps of docs/orms.md, on Active Record alone."""

import json

import pytest

from client_run import generated_ids, orm_recipes, skip_without

SETUP = """
require "json"
require "active_record"
require "active_record/fixtures"
ActiveRecord::Base.establish_connection(adapter: "postgresql", database: ENV["PGDATABASE"])
ActiveRecord::Migration.verbose = false
class Order < ActiveRecord::Base; end

def outcome
  yield
  "ok"
rescue ActiveRecord::ActiveRecordError => error
  "#{error.class}: #{error.message}"
end
"""


@pytest.fixture(scope="module", autouse=True)
def active_record():
    skip_without("ruby-activerecord and ruby-pg", ["ruby", "-e", "gem 'activerecord'; gem 'pg'"])


def test_rails_recipe_and_fixtures(app, db):
    migration, initializer = orm_recipes("Rails", "ruby")
    app.write({"orders.yml": "kettle:\n  item: kettle\n"})
    app.sql("CREATE TABLE counted (id serial PRIMARY KEY)")
    seen = app.run("ruby", "-e", SETUP + migration + """
        CreateOrders.migrate(:up)
        load_fixtures = -> { ActiveRecord::FixtureSet.create_fixtures(".", ["orders"]) }
        seen = { bare: outcome(&load_fixtures) }
        """ + initializer + """
        seen[:initialized] = outcome(&load_fixtures)
        seen[:sequence] = Order.connection.pk_and_sequence_for("counted").last.to_s
        seen[:schemas] = Order.connection.schema_names
        seen[:ids] = 3.times.map { Order.find(Order.create!(item: "pan").id).id }
        seen[:schema] = ActiveRecord::SchemaDumper.dump(Order.connection, StringIO.new).string
        puts JSON.generate(seen)""")
    assert 'relation "public" does not exist' in seen["bare"]
    assert (seen["initialized"], seen["sequence"]) == ("ok", "public.counted_id_seq")
    assert seen["schemas"] == ["public"]
    assert len(seen["ids"]) == 3 and seen["ids"] == generated_ids(db, "orders")
    assert 'id: :bigint, default: -> { "snowflake_nextval()" }' in seen["schema"]


def test_an_owners_life_cycle_with_schema_rb(app, server):
    template = server.create_database(owner=app.role)
    app.db.close()
    recipe = "".join(orm_recipes("Rails", "ruby"))
    first, second, count, id = app.run("ruby", "-e", SETUP + recipe + f"""
        dump = -> {{ ActiveRecord::SchemaDumper.dump(Order.connection, StringIO.new).string }}
        CreateOrders.migrate(:up)
        Order.create!
        first = dump.()
        Order.connection.truncate_tables(*Order.connection.tables)
        count = Order.count
        ActiveRecord::Tasks::DatabaseTasks.purge(
          adapter: "postgresql", database: ENV["PGDATABASE"], template: "{template}")
        2.times {{ eval(first) }}
        puts JSON.generate([first, dump.(), count, Order.create!.id])""")
    assert first == second and first.count("create_table") == 1
    assert count == 0 and id > 2 ** 32


def test_a_process_that_saw_a_32_bit_key_misses_new_rows(app, db):
    widen = "CALL snowflake_migrate('orders', activate => false)"
    activate = "CALL snowflake_migrate_activate('orders')"
    app.sql("CREATE TABLE orders (id serial PRIMARY KEY, item text)")
    widened, stale, restarted = app.run("ruby", "-e", SETUP + f"""
        Order.create!
        Order.connection.execute({json.dumps(widen)})
        widened = outcome {{ Order.find(Order.create!.id) }}
        Order.connection.execute({json.dumps(activate)})
        id = Order.connection.select_value("INSERT INTO orders DEFAULT VALUES RETURNING id")
        stale = outcome {{ Order.find(id) }}
        Order.reset_column_information
        puts JSON.generate([widened, stale, outcome {{ Order.find(id) }}])""")
    assert len(generated_ids(db, "orders")) == 1
    assert (widened, restarted) == ("ok", "ok")
    assert stale.startswith("ActiveRecord::RecordNotFound")
