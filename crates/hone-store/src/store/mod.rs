//! The stored models: one record each under `models/records`, and downloads under `models/files`.

pub mod fetch;
pub mod find;
pub mod handle;
pub mod inventory;
pub mod records;
pub mod stored;
pub mod unfinished_downloads;
pub mod unique_ids;
