#include "admin/top/draw.h"

#include "abi/clock.h"
#include "admin/status.h"
#include "admin/top/cursor.h"
#include "base/array.h"
#include "base/date.h"

#include <curses.h>
#include <mesh/abi/ext.h>
#include <mesh/abi/node.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum column {
    NAME,
    STATE,
    NODES,
    RATE,
    FAILING,
    QUEUE,
    P50,
    P99,
    LONGEST,
    CPU,
    MEMORY,
    CRASHES,
    TABLE_COLUMNS
};

/* A negative width aligns to the left. Where there is no room, the highest ranks go first. */
static const struct {
    const char *title;
    int width, rank;
} table[TABLE_COLUMNS] = {
    [NAME] = {"NAME", -15, 0},     [STATE] = {"STATE", -8, 0},     [NODES] = {"NODES", 7, 8},
    [RATE] = {"RATE/s", 6, 1},     [QUEUE] = {"QUEUE", 5, 4},      [P50] = {"P50", 6, 9},
    [P99] = {"P99", 6, 5},         [CPU] = {"CPU%", 5, 6},         [MEMORY] = {"MEM", 5, 7},
    [CRASHES] = {"CRASHES", 7, 2}, [LONGEST] = {"LONGEST", 7, 10}, [FAILING] = {"FAIL", 4, 3},
};

enum {
    SHORTEST_CHART = 8,
    LOG_ROWS = 4 /* that nodes leave for the log, with its heading */
};

/* Of a row, so that the charts of steady programs do not merge into one block. */
#define RATE_HEIGHT 0.7

/* The rows that are still free. */
struct space {
    int next, end;
};

static int rows_left(const struct space *space)
{
    return MAX(space->end - space->next, 0);
}

/* Without room, the cursor starts past the edge and so writes nothing. */
static struct cursor take_row(struct space *space)
{
    return rows_left(space) > 0 ? (struct cursor){space->next++, 0} : (struct cursor){0, COLS};
}

static enum ink ink_of_state(const char *state)
{
    if (strcmp(state, "running") == 0)
        return INK_GOOD;
    if (strcmp(state, "stopped") == 0)
        return INK_PLAIN;
    return strcmp(state, "failed") == 0 || strcmp(state, "backoff") == 0 ? INK_BAD : INK_WARNING;
}

/* The list of programs */

static int width_up_to(int rank)
{
    int width = -1;

    for (size_t i = 0; i < TABLE_COLUMNS; i++)
        if (table[i].rank <= rank)
            width += abs(table[i].width) + 1;
    return width;
}

static void draw_cell(struct cursor *cursor, enum column column, enum ink ink, const char *text)
{
    if (table[column].rank == 0 || width_up_to(table[column].rank) <= COLS)
        cursor_print(cursor, ink, "%*s ", table[column].width, text);
}

static double latest_rate(const struct top_history *history, size_t back)
{
    return history->rates[(history->samples - back) % TOP_HISTORY];
}

static const char *cell_text(char out[CURSOR_NUMBER_SIZE], enum column column,
                             const Meshpb__Program *program, const struct top_history *history)
{
    switch (column) {
    case NAME:
        return program->name;
    case STATE:
        return program->state;
    case NODES:
        snprintf(out, CURSOR_NUMBER_SIZE, "%u/%u", program->online, program->nodes);
        return out;
    case RATE:
        return history->samples > 0 ? cursor_count(out, latest_rate(history, 1)) : "-";
    case FAILING:
        return status_format_failing(out, program);
    case QUEUE:
        return cursor_count(out, (double)program->queued);
    case P50:
    case P99:
        return history->has_times
                   ? cursor_duration(out, column == P50 ? history->p50 : history->p99)
                   : "-";
    case LONGEST:
        return program->longest_task_ms > 0
                   ? cursor_duration(out, program->longest_task_ms * NS_PER_MS)
                   : "-";
    case CPU:
        snprintf(out, CURSOR_NUMBER_SIZE, "%.0f", 100 * history->cpu);
        return history->samples > 0 ? out : "-";
    case MEMORY:
        return cursor_bytes(out, program->totals->resident_bytes);
    default:
        return cursor_count(out, (double)program->totals->crashes);
    }
}

/* A chart grows to the right, and scrolls once it has reached the edge. */
static size_t chart_length(const struct cursor *cursor, const struct top_history *history)
{
    int room = COLS - cursor->column;
    int count = MIN(room, history->samples < TOP_HISTORY ? (int)history->samples : TOP_HISTORY);

    return room < SHORTEST_CHART ? 0 : (size_t)count;
}

static void draw_rates(struct cursor *cursor, const struct top_history *history)
{
    size_t count = chart_length(cursor, history);
    double highest = 1;

    for (size_t back = count; back > 0; back--)
        highest = latest_rate(history, back) > highest ? latest_rate(history, back) : highest;
    for (size_t back = count; back > 0; back--)
        cursor_bar(cursor, INK_LABEL, RATE_HEIGHT * latest_rate(history, back) / highest);
}

static bool is_alarming(enum column column, const Meshpb__Program *program)
{
    return column == CRASHES
               ? program->totals->crashes > 0
               : column == FAILING && program->calls && program->calls->recent_failures > 0;
}

static void draw_program(struct cursor cursor, const struct top_model *model, size_t index)
{
    const Meshpb__Program *program = model->reply->programs[index];
    const struct top_history *history = top_model_history(model, program);
    char text[CURSOR_NUMBER_SIZE];

    for (enum column column = 0; column < TABLE_COLUMNS; column++) {
        enum ink ink = index == model->selected       ? INK_SELECTED
                       : column == STATE              ? ink_of_state(program->state)
                       : is_alarming(column, program) ? INK_BAD
                                                      : INK_PLAIN;

        draw_cell(&cursor, column, ink, cell_text(text, column, program, history));
    }
    cursor.column++;
    draw_rates(&cursor, history);
}

static void draw_programs(struct space *space, const struct top_model *model)
{
    struct cursor cursor = take_row(space);
    int count = (int)model->reply->n_programs, left = rows_left(space);
    int shown = MIN(count, left < 10 ? left : MAX(left / 3, left - 24));
    int first = MAX(0, MIN((int)model->selected - shown / 2, count - shown));

    for (enum column column = 0; column < TABLE_COLUMNS; column++)
        draw_cell(&cursor, column, INK_STRONG, table[column].title);
    if (COLS - cursor.column > SHORTEST_CHART)
        cursor_write(&cursor, INK_STRONG, " TREND");
    for (int i = first; i < first + shown; i++)
        draw_program(take_row(space), model, (size_t)i);
}

/* The selected program */

static void format_value(char *out, size_t size, const Meshpb__Value *value, bool typed)
{
    char number[STATUS_VALUE_SIZE];

    typed = typed && value->type < MESH_FIELD_TYPES_LEN;
    snprintf(out, size, "%s%s%s=%s", value->name, typed ? ":" : "",
             typed ? MESH_FIELD_TYPES[value->type] : "", status_format_value(number, value));
}

/* Over as many rows as they need, up to `rows`. */
static void draw_values(struct space *space, int rows, const char *label,
                        Meshpb__Value *const *values, size_t count, bool typed)
{
    const int indent = 9, room_for_more = 9;
    char text[128];

    if (count == 0)
        return;
    struct cursor cursor = take_row(space);
    cursor_print(&cursor, INK_LABEL, "%-*s", indent, label);
    for (size_t i = 0; i < count; i++) {
        format_value(text, sizeof text, values[i], typed);
        int end = cursor.column + (int)strlen(text);
        if (end > COLS && cursor.column > indent && rows > 1) {
            rows--;
            cursor = take_row(space);
            cursor.column += indent;
        } else if (rows <= 1 && cursor.column > indent &&
                   end + (i + 1 < count ? 2 + room_for_more : 0) > COLS) {
            cursor_print(&cursor, INK_LABEL, "+%zu more", count - i);
            return;
        }
        cursor_print(&cursor, INK_PLAIN, "%s  ", text);
    }
}

static void draw_summary(struct space *space, const Meshpb__Program *program)
{
    struct cursor cursor = take_row(space);
    int rows = rows_left(space);
    char done[CURSOR_NUMBER_SIZE];

    cursor_print(&cursor, INK_STRONG, "%s ", program->name);
    cursor_print(&cursor, INK_PLAIN, "%s done, %llu spawned%s ",
                 cursor_count(done, (double)program->totals->done),
                 (unsigned long long)program->totals->spawns,
                 program->upgrading ? ", upgrading" : "");
    if (program->longest_task_ms > 0)
        cursor_print(&cursor, INK_PLAIN, "(longest task %s) ",
                     cursor_duration(done, program->longest_task_ms * NS_PER_MS));
    cursor_rule(&cursor);
    draw_values(space, MAX(rows / 8, 1), "counters", program->counters, program->n_counters, false);
    draw_values(space, MAX(rows / 4, 1), "fields", program->fields, program->n_fields, true);
    if (program->calls && program->calls->failure_time_ms != 0 &&
        program->calls->failure_status != MESHPB__STATUS__CRASHED) {
        cursor = take_row(space);
        cursor_print(&cursor, INK_LABEL, "error    ");
        cursor_write(&cursor, INK_PLAIN, status_failure_message(program->calls));
    }
    if (program->last_crash) {
        cursor = take_row(space);
        cursor_print(&cursor, INK_LABEL, "crash    ");
        cursor_write(&cursor, INK_PLAIN, program->last_crash->message);
    }
}

static void draw_node_state(struct cursor *cursor, const Meshpb__Node *node)
{
    static const char *const names[] = {"down", "changing", "online", "idle", "busy"};
    static const enum ink inks[] = {INK_BAD, INK_WARNING, INK_PLAIN, INK_PLAIN, INK_GOOD};
    size_t state = (size_t)node->state < ARRAY_LEN(names) ? (size_t)node->state : 0;
    char length[CURSOR_NUMBER_SIZE], text[2 * CURSOR_NUMBER_SIZE];

    snprintf(text, sizeof text, "%s %s", names[state],
             node->running_ns >= NS_PER_S / 2 ? cursor_duration(length, node->running_ns) : "");
    cursor_print(cursor, inks[state], "%-11s", text);
}

static void draw_node(struct cursor cursor, const Meshpb__Node *node, size_t index,
                      const struct top_history *history)
{
    const uint8_t *percent = history->nodes[index].percent;
    char pid[CURSOR_NUMBER_SIZE] = "-", tasks[CURSOR_NUMBER_SIZE] = "-",
         busy[CURSOR_NUMBER_SIZE] = "-";

    if (node->pid > 0)
        snprintf(pid, sizeof pid, "%d", node->pid);
    if (index < MESH_PROG_MAX_NODES)
        cursor_count(tasks, (double)node->tasks);
    if (index < MESH_PROG_MAX_NODES && history->samples > 0)
        cursor_count(busy, percent[(history->samples - 1) % TOP_HISTORY]);
    cursor_print(&cursor, INK_PLAIN, "%4zu %7s ", index, pid);
    draw_node_state(&cursor, node);
    cursor_print(&cursor, INK_PLAIN, "%5s %5s  ", tasks, busy);
    for (size_t back = chart_length(&cursor, history); back > 0; back--)
        cursor_bar(&cursor, INK_GOOD, percent[(history->samples - back) % TOP_HISTORY] / 100.0);
}

static void draw_nodes(struct space *space, struct top_model *model, const Meshpb__Program *program)
{
    int count = MIN((int)program->n_node_list, TASK_FILE_NODES), left = rows_left(space) - 1;
    int for_log = model->reply->admin ? MAX(LOG_ROWS, left / 3) : 2;
    int shown = MIN(count, MAX(left - for_log, MIN(left, 1)));
    char title[64] = "TIMELINE";

    if (shown <= 0)
        return;
    int first = MIN((int)model->first_node, count - shown);
    model->first_node = (size_t)first;
    model->nodes_shown = (size_t)shown;
    if (shown < count)
        snprintf(title, sizeof title, "TIMELINE, nodes %d-%d of %d", first, first + shown - 1,
                 count);

    space->next += left - shown > for_log + 1;
    struct cursor cursor = take_row(space);
    cursor_write(&cursor, INK_STRONG, "NODE     PID STATUS     TASKS BUSY%  ");
    cursor_write(&cursor, INK_STRONG, title);
    for (int i = first; i < first + shown; i++)
        draw_node(take_row(space), program->node_list[i], (size_t)i,
                  top_model_history(model, program));
}

static void draw_log_line(struct cursor cursor, const Meshpb__LogLine *line)
{
    char date[DATE_SIZE];
    const char *time = strchr(date_format(date, line->time_ms), 'T');

    cursor_print(&cursor, INK_LABEL, "%.8s ", time ? time + 1 : "");
    cursor_write(&cursor, line->pid ? INK_PLAIN : INK_WARNING, line->text);
}

static void draw_log(struct space *space, const struct top_model *model,
                     const Meshpb__Program *program)
{
    const Meshpb__Reply *reply = model->reply;

    if (rows_left(space) < 2)
        return;
    space->next += rows_left(space) > LOG_ROWS + 1;
    struct cursor cursor = take_row(space);
    cursor_write(&cursor, INK_STRONG, "log ");
    cursor_write(&cursor, INK_PLAIN, "UTC ");
    cursor_rule(&cursor);
    if (!reply->admin) {
        cursor = take_row(space);
        cursor_write(&cursor, INK_PLAIN, "Only administrators may read it.");
    } else if (strcmp(model->log_of, program->name) == 0) {
        for (int i = MAX((int)reply->n_lines - rows_left(space), 0); i < (int)reply->n_lines; i++)
            draw_log_line(take_row(space), reply->lines[i]);
    }
}

/* The frame */

static void draw_title(struct cursor cursor, const struct top_model *model)
{
    size_t count = model->reply->n_programs;

    if (model->trouble[0]) {
        cursor_print(&cursor, INK_BAD, "STALE: %s", model->trouble);
        return;
    }
    cursor_write(&cursor, INK_STRONG, "meshvisor  ");
    if (count == 0)
        cursor_write(&cursor, INK_PLAIN, "no program is loaded  ");
    else
        cursor_print(&cursor, INK_PLAIN, "program %zu of %zu  ", model->selected + 1, count);
    cursor_write(&cursor, INK_LABEL, model->socket);
}

static void draw_keys(struct cursor cursor)
{
    cursor_write(&cursor, INK_SELECTED, "q quit  j/k program  h/l nodes   ");
    cursor_write(&cursor, INK_SELECTED, "P50, P99: run time of the last 128 tasks");
    cursor_fill(&cursor, INK_SELECTED);
}

void top_draw(struct top_model *model)
{
    const Meshpb__Program *program = top_model_selected(model);
    struct space space = {0, LINES};

    erase();
    if (LINES > 4)
        draw_keys((struct cursor){--space.end, 0});
    draw_title(take_row(&space), model);
    draw_programs(&space, model);
    if (program && rows_left(&space) > 1) {
        space.next += rows_left(&space) > 16;
        draw_summary(&space, program);
        draw_nodes(&space, model, program);
        draw_log(&space, model, program);
    }
    refresh();
}
