//! Offering new models to the connected agents, after any command that may have stored one.

use hone_doctor::served_model;
use hone_settings::LoadSettings;

pub fn add_new_models() {
    hone_client::add_to_pickers(|config, model| {
        served_model(config, model, &LoadSettings::default()).ok()
    });
}
