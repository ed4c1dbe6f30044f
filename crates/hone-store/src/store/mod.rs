//! The stored models: one record each under `models/records`, and downloads under `models/files`
//! or, once updated, `models/revisions`.

pub mod drafters;
pub mod encoders;
pub mod fetch;
pub mod find;
pub mod inventory;
pub mod open;
pub mod records;
pub mod stored_models;
pub mod unfinished_downloads;
pub mod unique_ids;
pub mod update;
