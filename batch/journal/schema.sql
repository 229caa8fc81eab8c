-- Format 2. Times are seconds since 1970, and a NULL count or cost is unknown.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    started_at REAL NOT NULL,
    ended_at REAL,
    input_tokens INTEGER DEFAULT 0,
    output_tokens INTEGER DEFAULT 0,
    cost_usd REAL DEFAULT 0,
    job_error TEXT,
    exit_code INTEGER
);

-- What the user chose for a role's rows, as JSON. `fingerprint` is a digest of `settings` with its keys sorted.
CREATE TABLE specs (id INTEGER PRIMARY KEY, role TEXT NOT NULL, settings TEXT NOT NULL, fingerprint TEXT NOT NULL UNIQUE);

-- What workers were told in our words. It never makes a row run again.
CREATE TABLE wordings (id INTEGER PRIMARY KEY, system TEXT NOT NULL, tools TEXT NOT NULL, UNIQUE (system, tools));

-- The latest input. A row is known by its content, `digest`, and by which `copy` of that content it is.
CREATE TABLE rows (
    idx INTEGER PRIMARY KEY,
    item_id TEXT NOT NULL,
    source_id TEXT NOT NULL,
    cells TEXT NOT NULL,
    digest BLOB NOT NULL,
    spec INTEGER NOT NULL,
    selected INTEGER NOT NULL,
    copy INTEGER NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'pending',
    attempt INTEGER,
    earlier INTEGER, -- The result that it shows, as `stale`, until it is done again.
    recheck INTEGER NOT NULL DEFAULT 0 -- Only setting it up, or a replay, can tell whether it must be.
);
CREATE INDEX rows_by_id ON rows (item_id);

-- Never deleted, so that going back to an earlier instruction costs nothing.
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    item_id TEXT NOT NULL,
    digest BLOB NOT NULL,
    copy INTEGER NOT NULL,
    spec INTEGER NOT NULL,
    wording INTEGER,
    number INTEGER NOT NULL,
    status TEXT NOT NULL,
    agent TEXT NOT NULL,
    step TEXT NOT NULL,
    result_json TEXT NOT NULL,
    error_kind TEXT,
    last_error TEXT NOT NULL,
    started_at REAL NOT NULL,
    ended_at REAL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cost_usd REAL,
    context TEXT, -- A digest of the commit and the setup output. NULL once edits were applied.
    facts TEXT, -- Digests of what it read.
    steps TEXT, -- What it did in its workspace, if that can be replayed.
    named_cells TEXT, -- The row's, if its edits were applied: they tell which row it was once a cell has changed.
    changed_files TEXT,
    denied INTEGER NOT NULL,
    retired INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX attempts_by_row ON attempts (digest, copy);
CREATE INDEX attempts_under_way ON attempts (status) WHERE status = 'running' OR status = 'applying';

-- Transcripts, each message whole. Append-only. `agent` is empty for the row's worker, and a path such as `a/b` for subagents.
CREATE TABLE messages (
    id INTEGER PRIMARY KEY,
    attempt INTEGER NOT NULL,
    agent TEXT NOT NULL,
    kind TEXT NOT NULL,
    at REAL NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX messages_by_attempt ON messages (attempt);

-- The files that this job wrote, relative to the journal. `before` still stands if a kill came before the rename.
CREATE TABLE outputs (path TEXT PRIMARY KEY, digest TEXT NOT NULL, before TEXT);

-- Each change to a file, in order. A side with no mode is a file that is not there.
-- `state` is patch, applying or applied, or else reverted, which only format 1 noted.
CREATE TABLE edits (
    id INTEGER PRIMARY KEY,
    attempt INTEGER NOT NULL,
    workspace TEXT NOT NULL, -- Relative to the journal.
    path BLOB NOT NULL,
    state TEXT NOT NULL,
    before_digest TEXT NOT NULL,
    before_mode INTEGER,
    after_digest TEXT NOT NULL,
    after_mode INTEGER,
    undoes TEXT -- The ids of the edits that this one takes back, as JSON.
);
CREATE INDEX edits_by_attempt ON edits (attempt);
CREATE INDEX edits_under_way ON edits (state) WHERE state = 'applying';

-- The bytes of those files, in parts that are each compressed with zlib.
CREATE TABLE blobs (digest TEXT NOT NULL, part INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL);
CREATE UNIQUE INDEX blobs_by_digest ON blobs (digest, part);

-- The approvals that rows are waiting for. Another process answers by setting `answer`.
CREATE TABLE approvals (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    item_id TEXT NOT NULL,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    kind TEXT NOT NULL, -- What "always" covers. Empty: only this action.
    asked_at REAL NOT NULL,
    answer TEXT
);

-- What another process asks of the run: message, interrupt or stop. The run sets `outcome`, to '' if it did it.
CREATE TABLE commands (id INTEGER PRIMARY KEY AUTOINCREMENT, item_id TEXT, kind TEXT NOT NULL, text TEXT, outcome TEXT);
