#include <algorithm>
#include <array>

#include "pg/planner/layout_check/forgotten.h"

#include "pg/base/catalog.h"
#include "pg/base/catalog_rows.h"
#include "pg/columns/callers.h"
#include "pg/columns/defaults.h"
#include "pg/planner/layout_check/bare_calls.h"
#include "pg/types/layout_type.h"

namespace snowflake {
namespace {

// A bare call, or the result of one.
struct Call {
    Oid function;
    const FuncExpr* node;  // null for a result
    int64_t place;         // in the statement's text; for a result, its ID
    bool is_constant;      // it is a result, or may become one
    bool is_written;       // in the statement, and not in a stored definition
};

Call* call_of(const FuncExpr* node) {
    const Call call{node->funcid, node, node->location,
                    !contain_mutable_functions(as_node(const_cast<FuncExpr*>(node))),
                    node->location >= 0};
    return shallow_copy(&call);
}

Call* call_of(const Result* result) {
    const Call call{result->function, nullptr, result->id, true, result->is_written};
    return shallow_copy(&call);
}

List* results_of(const Findings& found) {
    List* results = NIL;
    for (auto* result : Each<Result>{found.is_folded ? results_since(found.first_result) : NIL}) {
        if (found.guess || !result->is_guessed) results = lappend(results, result);
    }
    return results;
}

// Judges a call by the sources of the value that it meets.
void meet(Findings& found, Call* call, List* sources) {
    bool is_traced = false;
    bool is_unknown = false;
    for (const auto* source : Each<Source>{sources}) {
        const bool is_column = OidIsValid(source->table);
        const HeldLayout* held = is_column ? held_layout(source->table, source->column) : nullptr;
        if (held != nullptr) {
            const Mistake mistake{call->function, source->table, source->column, held};
            if (found.wrong == nullptr && is_wrong_for(call->function, held->layout))
                found.wrong = shallow_copy(&mistake);
            found.rests_on_other_tables |= held->table != source->table;
            is_traced = true;
        } else if (const auto* param = NODE_AS(Param, source->value);
                   param != nullptr && param->paramkind == PARAM_EXEC) {
            return;  // it was judged before the planner put this in its place
        } else if (!source->is_shifted &&
                   !NODE_AS(Const, strip_implicit_coercions(source->value))) {
            is_unknown |= is_column || is_decoder(call->function);
        }
    }
    if (is_decoder(call->function)) {
        if (is_unknown || !is_traced) found.made = lappend(found.made, call);
    } else if (is_unknown) {
        found.untraced = call->function;
    } else if (is_traced) {
        found.settled = lappend(found.settled, call);
    }
}

bool has_layout(List* sources) {
    for (const auto* source : Each<Source>{sources}) {
        if (OidIsValid(source->table) && held_layout(source->table, source->column)) return true;
    }
    return false;
}

bool has_default(Oid table, AttrNumber column) {
    HeapTuple row = SearchSysCacheCopyAttNum(table, column);
    if (row == nullptr) return false;
    const auto& attribute = fields<FormData_pg_attribute>(row);
    return attribute.atthasdef || get_typdefault(attribute.atttypid) != nullptr;
}

bool visit(Node* node, void* context);

struct Reader {
    Findings& found;
    List* results;
    const Level* level;

    // The calls that give an ID, of which this node is one or the result.
    List* calls_at(Node* node) const {
        if (const auto* call = NODE_AS(FuncExpr, node)) {
            const bool gives_id = is_bare(call, found.guess) && !is_decoder(call->funcid);
            return gives_id ? list_make1(call_of(call)) : NIL;
        }
        List* calls = NIL;
        const auto* constant = NODE_AS(Const, node);
        for (auto* result : Each<Result>{constant ? results_in(constant, results) : NIL})
            calls = lappend(calls, call_of(result));
        return calls;
    }

    void in_meeting(List* values, List* others) {
        for (const auto* source : Each<Source>{values}) {
            for (auto* call : Each<Call>{calls_at(source->value)}) meet(found, call, others);
        }
    }

    void in_pair(void* left_value, void* right_value) {
        List* left = sources_of(level, left_value);
        List* right = sources_of(level, right_value);
        in_meeting(left, right);
        in_meeting(right, left);
    }

    // Looks at the node itself, and not at its parts.
    void in_node(Node* node) {
        found.made = list_concat(found.made, calls_at(node));
        List* operands = NIL;
        if (const auto* call = NODE_AS(FuncExpr, node)) {
            if (!found.is_folded) found.read_decoder(level, call);
        } else if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr)) {
            const auto* operation = reinterpret_cast<OpExpr*>(node);
            if (operation->opresulttype == BOOLOID || IsA(node, NullIfExpr))
                operands = operation->args;
        } else if (const auto* any = NODE_AS(ScalarArrayOpExpr, node)) {
            operands = any->args;
        } else if (const auto* rows = NODE_AS(RowCompareExpr, node)) {
            for (int i = 0; i < list_length(rows->largs); ++i)
                in_pair(list_nth(rows->largs, i), list_nth(rows->rargs, i));
        }
        if (list_length(operands) == 2) in_pair(linitial(operands), lsecond(operands));
    }

    void in_sublink(const SubLink* link) {
        Level testing = *level;
        testing.tested = NODE_AS(Query, link->subselect);
        Reader reader{found, results, &testing};
        visit(link->testexpr, &reader);
        visit(link->subselect, this);
    }

    // A column with no layout takes any generator, whatever the value makes of it, and any call of
    // its own default, which is a stored definition.
    void in_written_value(Var* column, TargetEntry* target) {
        const Oid table = rt_fetch(column->varno, level->query->rtable)->relid;
        List* columns = sources_of(level, column);  // a view's are those of its tables
        for (auto* source : Each<Source>{sources_of(level, target)}) {
            if (source->value == nullptr || source->level == nullptr) continue;
            Findings inside{.guess = found.guess};
            Reader reader{inside, results, source->level};
            visit(source->value, &reader);
            if (inside.made == NIL) continue;
            if (has_layout(columns)) {
                in_meeting(list_make1(source), columns);
                continue;
            }
            const bool may_be_default =
                source->level->query == level->query && has_default(table, column->varattno);
            for (auto* call : Each<Call>{inside.made}) {
                if (is_generator(call->function) || (may_be_default && !call->is_written))
                    found.settled = lappend(found.settled, call);
            }
        }
    }

    void in_written(WrittenRow row) {
        for (auto* target : Each<TargetEntry>{row.targets}) {
            if (target->resjunk) continue;
            AttrNumber number = target->resno;
            if (number <= list_length(row.columns))
                number = static_cast<AttrNumber>(list_nth_int(row.columns, number - 1));
            in_written_value(
                makeVar(level->query->resultRelation, number, INT8OID, -1, InvalidOid, 0), target);
        }
    }

    void in_query(List* updated_columns) {
        Query* query = level->query;
        for (const auto* row : Each<WrittenRow>{merged_rows(query)}) in_written(*row);
        if (query->onConflict != nullptr) in_written({query->onConflict->onConflictSet});
        if (query->commandType == CMD_INSERT || query->commandType == CMD_UPDATE)
            in_written({query->targetList, updated_columns});
        query_tree_walker(query, as_walker(visit), this, QTW_IGNORE_JOINALIASES);
    }
};

bool visit(Node* node, void* context) {
    if (node == nullptr) return false;
    auto* reader = static_cast<Reader*>(context);
    if (auto* query = NODE_AS(Query, node)) {
        const Level inner{query, reader->level};
        Reader{reader->found, reader->results, &inner}.in_query(NIL);
    } else if (const auto* link = NODE_AS(SubLink, node)) {
        reader->in_sublink(link);
    } else {
        reader->in_node(node);
        expression_tree_walker(node, as_walker(visit), context);
    }
    return false;
}

bool note_calls(Node* node, void* context) {
    if (node == nullptr || IsA(node, Var) || IsA(node, Const)) return false;
    if (auto* query = NODE_AS(Query, node))
        return query_tree_walker(query, as_walker(note_calls), context, QTW_IGNORE_JOINALIASES);
    const auto* call = NODE_AS(FuncExpr, node);
    if (call != nullptr && call->funcid >= FirstNormalObjectId) {
        auto* made = static_cast<CallsMade*>(context);
        made->any = true;
        load_catalog();
        if (may_be_bare(call->funcid)) {
            (is_bare(call, false) ? made->bare : made->spelled) = true;
        } else if (!made->hidden) {
            made->hidden = is_sql_function(call->funcid) ||
                           list_length(call->args) < get_func_nargs(call->funcid);
        }
    }
    return expression_tree_walker(node, as_walker(note_calls), context);
}

// Folding copies calls, so that only their places tell them apart. It may also leave a copy
// unfolded beside its result, so a constant call settles those of the other kind at any place.
Oid first_unsettled(const Findings& found) {
    using Key = std::array<int64_t, 3>;  // the function, whether it is a result, and its place
    constexpr int64_t kAnywhere = INT64_MIN;
    const auto key_of = [&](const Call* call) {
        return Key{call->function, call->node == nullptr,
                   found.is_folded ? call->place : reinterpret_cast<intptr_t>(call->node)};
    };
    auto* begin = static_cast<Key*>(palloc(2 * sizeof(Key) * list_length(found.settled)));
    Key* end = begin;
    for (const auto* call : Each<Call>{found.settled}) {
        *end++ = key_of(call);
        if (call->is_constant) *end++ = {call->function, call->node != nullptr, kAnywhere};
    }
    std::sort(begin, end);
    for (const auto* call : Each<Call>{found.made}) {
        const Key anywhere{call->function, call->node == nullptr, kAnywhere};
        if (call->is_constant && std::binary_search(begin, end, anywhere)) continue;
        if (!std::binary_search(begin, end, key_of(call))) return call->function;
    }
    return InvalidOid;
}

const char* example_call(Oid function, const char* id, const Layout& layout) {
    const char* text = quote_literal_cstr(layout_name(layout));
    const char* name = get_func_name(function);
    if (function == catalog().nextval[0]) return psprintf("%s(%s)", name, text);
    return psprintf("%s(%s, %s)", name, is_decoder(function) ? id : "...", text);
}

const char* column_name(Oid table, AttrNumber column) {
    const char* name = get_attname(table, column, true);
    const char* table_name = get_rel_name(table);
    if (name == nullptr || table_name == nullptr) return "a dropped column";
    return psprintf(R"(column "%s" of relation "%s")", name, table_name);
}

}  // namespace

CallsMade calls_made(Node* tree) {
    CallsMade made{};
    note_calls(tree, &made);
    return made;
}

bool reads_tables(const Query* query) {
    for (const auto* entry : Each<RangeTblEntry>{query->rtable}) {
        if (entry->rtekind != RTE_RESULT) return true;
    }
    return false;
}

void Findings::read(const Level& level, List* updated_columns) {
    Reader{*this, results_of(*this), &level}.in_query(updated_columns);
}

void Findings::read_decoder(const Level* level, const FuncExpr* call) {
    if (is_decoder(call->funcid)) meet(*this, call_of(call), sources_of(level, call->args));
}

const Mistake* Findings::verdict(const Query* query) {
    if (wrong != nullptr) return wrong;
    // A result that is not in the query may have come from a table's index or constraint.
    for (const auto* result : Each<Result>{results_of(*this)}) {
        if (is_decoder(result->function)) untraced = result->function;
        if (result->is_written || !reads_tables(query)) made = lappend(made, call_of(result));
    }
    const Oid function = OidIsValid(untraced) ? untraced : first_unsettled(*this);
    rests_on_other_tables |= OidIsValid(function);
    return untraced_mistake(function);
}

const Mistake* untraced_mistake(Oid function) {
    if (!OidIsValid(function)) return nullptr;
    const Mistake mistake{function, InvalidOid, 0, column_with_other_times()};
    return mistake.held != nullptr ? shallow_copy(&mistake) : nullptr;
}

const Mistake* find_mistake(Oid table, AttrNumber column, Node* expression, bool is_stored) {
    const CallsMade made = calls_made(expression);
    if (!made.bare && !made.hidden) return nullptr;
    RangeTblEntry* entry = makeNode(RangeTblEntry);
    entry->rtekind = RTE_RELATION;
    entry->relid = table;
    TargetEntry* target = makeTargetEntry(as_expr(expression), column, nullptr, column < 1);
    Query* query = makeNode(Query);
    query->commandType = CMD_UPDATE;
    query->resultRelation = 1;
    query->rtable = list_make2(entry, entry);  // a trigger has OLD and NEW
    query->targetList = list_make1(target);
    Findings found;
    found.read({query, nullptr});
    if (made.hidden) {
        found.first_result = result_count;
        target->expr = as_expr(is_stored ? folded_as_owner(table, expression)
                                         : eval_const_expressions(nullptr, expression));
        found.guess = !made.spelled;
        found.read({query, nullptr});  // for the decoders
        found.is_folded = true;
        found.read({query, nullptr});
    }
    return found.verdict(query);
}

void report_mistake(int level, const Mistake* mistake) {
    if (mistake == nullptr) return;
    const auto& [function, table, column, held] = *mistake;
    const char* key = column_name(held->table, held->column);
    const char* layout = layout_name(held->layout);
    if (!OidIsValid(table)) {
        ereport(level, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("%s needs a layout in this database", get_func_name(function)),
                errdetail("The call cannot be traced to a column of a known layout, and %s has "
                          "layout \"%s\", whose times differ from those of \"default\".",
                          key, layout),
                errhint("Write %s or %s.", example_call(function, "...", kDefaultLayout),
                        example_call(function, "...", held->layout)));
        return;
    }
    const char* id = quote_identifier(get_attname(table, column, false));
    const bool is_own = held->table == table && held->column == column;
    ereport(
        level, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
        errmsg("%s needs the layout of %s", get_func_name(function), column_name(table, column)),
        errdetail("%s in layout \"%s\", which reads differently from \"default\".",
                  is_own ? "The column's default generates IDs"
                         : psprintf("The column holds IDs of %s, which are", key),
                  layout),
        errhint("Write %s.", example_call(function, id, held->layout)));
}

}  // namespace snowflake
