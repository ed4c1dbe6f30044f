//! What the window, the tray and the event loop share: their messages and the icon.

use std::error::Error;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub type Sender = tao::event_loop::EventLoopProxy<Message>;

pub enum Message {
    /// The app's address.
    Serving(String),
    /// What the server said before it ended.
    Failed(String),
    Show,
    OpenInBrowser,
    Quit,
}

/// The pixels of the icon, and its width, which is also its height.
pub fn icon_pixels() -> Result<(Vec<u8>, u32)> {
    let file = std::io::Cursor::new(include_bytes!("icon.png"));
    let mut reader = png::Decoder::new(file).read_info()?;
    let mut pixels = vec![0; reader.output_buffer_size().unwrap_or(0)];
    let width = reader.next_frame(&mut pixels)?.width;
    Ok((pixels, width))
}
