use healthz::Check;
use sea_orm::DatabaseConnection;

pub fn check(database: &DatabaseConnection) -> Check {
    let pool = database.get_postgres_connection_pool().clone();
    Check::readiness("db", healthz::sqlx_08::ping(pool))
}
