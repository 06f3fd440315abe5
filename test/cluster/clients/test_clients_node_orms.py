"""The JavaScript recipes and traps of docs/orms.md, run by a database's owner."""

import pytest

from client_run import generated_ids, orm_recipes

pytestmark = pytest.mark.slow
ID = 175928847299117063


def assert_generated(app, ids):
    assert ids and ids == [str(id) for id in generated_ids(app.db, "orders")]


def move_to_its_own_schema(app):
    recipe = orm_recipes("Schema tools", "sql")[0].replace("ROLE app", f"ROLE {app.role}")
    app.db.execute(f"DROP EXTENSION snowflake CASCADE; {recipe}")
    app.db.execute("SET search_path = public, snowflake")


def drizzle_kit(app, command):
    """What it printed, since it exits with 0 after an error too."""
    result = app.start(app.node_program("node"), app.node_program("drizzle-kit"), command)
    return result.stdout + result.stderr


def drizzle(app, body):
    return app.node(f"""
        import {{ drizzle }} from 'drizzle-orm/node-postgres';
        import {{ orders }} from './schema.js';
        const db = drizzle(process.env.DATABASE_URL);
        console.log(JSON.stringify((await {body}).map((row) => String(row.id))));
        await db.$client.end();""")


def test_drizzles_life_cycle(app):
    schema, config = orm_recipes("Drizzle", "js")
    app.write({"schema.js": schema, "drizzle.config.js": config})
    assert "Changes applied" in drizzle_kit(app, "push")
    assert "No changes detected" in drizzle_kit(app, "push")
    app.sql("TRUNCATE orders; DROP TABLE orders")
    assert "Your SQL migration file" in drizzle_kit(app, "generate")
    assert "applied successfully" in drizzle_kit(app, "migrate")
    assert "No changes detected" in drizzle_kit(app, "push")
    assert_generated(app, drizzle(app, "db.insert(orders).values([{}, {}]).returning()"))

    app.write({"drizzle.config.js": config.replace("['!snowflake_*']", "undefined")})
    assert "cannot drop view snowflake_" in drizzle_kit(app, "push")
    app.db.execute("CREATE EXTENSION pg_stat_statements")
    app.write({"drizzle.config.js": config})
    assert "cannot drop view pg_stat_statements" in drizzle_kit(app, "push")


def test_drizzles_pull_rounds_two_ids_to_one(app):
    app.write({"drizzle.config.js": orm_recipes("Drizzle", "js")[1]})
    app.sql("CREATE TABLE orders (id bigint PRIMARY KEY DEFAULT snowflake_nextval());"
            f"INSERT INTO orders VALUES ({ID}), ({ID + 1})")
    drizzle_kit(app, "pull")
    pulled = (app.folder / "drizzle/schema.ts").read_text()
    assert pulled.count("export const") == 1
    app.write({"schema.js": pulled})
    assert drizzle(app, "db.select().from(orders)") == ["175928847299117060"] * 2
    app.write({"schema.js": pulled.replace('mode: "number"', 'mode: "bigint"')})
    assert drizzle(app, "db.select().from(orders)") == [str(ID), str(ID + 1)]


def typeorm(app, result, default="snowflake_nextval()"):
    """Synchronizes the recipe's entity, and gives an expression's value or its error."""
    app.write({"order.js": orm_recipes("TypeORM", "js")[0].replace("'snowflake_nextval()'",
                                                                   f'"{default}"')})
    return app.node(f"""
        import {{ DataSource }} from 'typeorm';
        import {{ Order }} from './order.js';
        const db = new DataSource({{ type: 'postgres', url: process.env.DATABASE_URL,
                                    entities: [Order], synchronize: true }});
        await db.initialize();
        const orders = db.getRepository(Order);
        const drift = async () => (await db.driver.createSchemaBuilder().log()).upQueries.length;
        const run = async () => {{ {result} }};
        console.log(JSON.stringify(await run().catch((error) => error.message)));
        await db.destroy();""")


def test_typeorms_life_cycle(app):
    life = """
        await orders.save({ item: 'cleared' });
        await orders.clear();
        const saved = await orders.save([{ item: 'a' }, { item: 'b' }]);
        return [await drift(), saved.map((order) => order.id)];"""
    reset = "await db.synchronize(true);"
    drift, ids = typeorm(app, life)
    assert_generated(app, ids)
    assert drift == 0 and "cannot drop view snowflake_" in typeorm(app, reset)

    move_to_its_own_schema(app)
    drift, ids = typeorm(app, reset + life)
    assert_generated(app, ids)
    app.db.execute("CREATE EXTENSION pg_stat_statements")
    assert drift == 0 and "cannot drop view pg_stat_statements" in typeorm(app, reset)


def test_only_a_spelled_out_layout_drifts_in_typeorm(app):
    app.sql(orm_recipes("A custom layout", "sql")[0])
    assert typeorm(app, "return drift()", "snowflake_nextval('epoch=2024-01-01')") == 1
    assert typeorm(app, "return drift()", "snowflake_nextval(shop_ids())") == 0


def sequelize(app, model):
    app.write({"order.js": model})
    return app.node("""
        import { Sequelize } from 'sequelize';
        import { defineOrder } from './order.js';
        const { PGDATABASE, PGUSER, PGHOST } = process.env;
        const db = new Sequelize(PGDATABASE, PGUSER, null,
                                 { dialect: 'postgres', host: PGHOST, logging: false });
        const Order = defineOrder(db);
        await db.sync({ force: true });
        await Order.create({ item: 'truncated' });
        await db.truncate();
        await db.getQueryInterface().dropAllTables();
        await db.getQueryInterface().dropAllEnums();
        await db.sync();
        const orders = [await Order.create({ item: 'a' })];
        await db.sync({ alter: true });
        orders.push(...await Order.bulkCreate([{ item: 'b' }, { item: 'c' }]));
        console.log(JSON.stringify(orders.map((order) => order.id)));
        await db.close();""")


def test_sequelizes_life_cycle(app):
    model = orm_recipes("Sequelize", "js")[0]
    assert_generated(app, sequelize(app, model))
    counting = model.replace("defaultValue: literal('snowflake_nextval()')", "autoIncrement: true")
    assert sequelize(app, counting) == ["1", "2", "3"]


def test_knexs_life_cycle(app):
    app.write({"migrations/1_orders.js": orm_recipes("Knex", "js")[0]})
    assert_generated(app, app.node("""
        import knex from 'knex';
        const db = knex({ client: 'pg', connection: {} });
        await db.migrate.latest();
        await db('orders').truncate();
        await db.migrate.rollback();
        await db.migrate.latest();
        const rows = await db('orders').insert([{ item: 'a' }, { item: 'b' }]).returning('id');
        console.log(JSON.stringify(rows.map((row) => row.id)));
        await db.destroy();"""))
