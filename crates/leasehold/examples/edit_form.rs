//! Two people edit the same page. The second to save is shown the first one's text.
//!
//! `cargo run --example edit_form`

use leasehold::sql::{SaveOutcome, Table};
use sqlx::{Row, SqlitePool};

/// What the browser sends back. The version travels in a hidden field.
struct Form {
    id: i64,
    version: i64,
    body: String,
}

async fn open_form(pool: &SqlitePool, id: i64) -> sqlx::Result<Form> {
    let query = sqlx::query_as("SELECT version, body FROM pages WHERE id = ?").bind(id);
    let (version, body) = query.fetch_one(pool).await?;
    Ok(Form { id, version, body })
}

async fn submit(pool: &SqlitePool, pages: &Table, form: &Form) -> anyhow::Result<String> {
    let save = pages
        .save(form.id)
        .if_version(form.version)
        .set("body", &form.body);
    Ok(match save.execute(pool).await? {
        SaveOutcome::Saved { version, .. } => format!("saved as version {version}"),
        SaveOutcome::Conflict { current, .. } => {
            let theirs: &str = current.try_get("body")?;
            format!("not saved: somebody changed the page to {theirs:?}")
        }
        SaveOutcome::Gone => "not saved: the page was deleted".to_owned(),
        other => format!("not saved: {other:?}"),
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = SqlitePool::connect("sqlite::memory:").await?;
    sqlx::raw_sql(
        "CREATE TABLE pages (id INTEGER PRIMARY KEY, body TEXT NOT NULL, version INTEGER NOT NULL);
         INSERT INTO pages VALUES (1, 'Open daily', 1)",
    )
    .execute(&pool)
    .await?;
    let pages = Table::new("pages", ["id"], "version")?;

    let (mut ann, mut bob) = (open_form(&pool, 1).await?, open_form(&pool, 1).await?);
    ann.body += " from 9";
    bob.body += " except Sunday";
    println!("Ann: {}", submit(&pool, &pages, &ann).await?);
    println!("Bob: {}", submit(&pool, &pages, &bob).await?);
    Ok(())
}
