//! For the devices that tests wrap around a real one.

/// Within an `impl Device`: the methods on pages and slots, which go to the device in `$field`.
#[macro_export]
macro_rules! forward_context_to {
    ($field:tt) => {
        fn restore(
            &mut self,
            slot: hone_graph::Slot,
            len: usize,
            snapshot: &hone_graph::Snapshot,
        ) -> std::result::Result<(), hone_graph::DeviceError> {
            self.$field.restore(slot, len, snapshot)
        }

        fn read_page(
            &mut self,
            page: hone_graph::PageId,
            to: &mut Vec<u8>,
        ) -> std::result::Result<(), hone_graph::DeviceError> {
            self.$field.read_page(page, to)
        }

        fn write_page(
            &mut self,
            page: hone_graph::PageId,
            bytes: &[u8],
        ) -> std::result::Result<(), hone_graph::DeviceError> {
            self.$field.write_page(page, bytes)
        }

        fn release_pages(&mut self, pages: &[hone_graph::PageId]) {
            self.$field.release_pages(pages);
        }

        fn release_slot(&mut self, slot: hone_graph::Slot) {
            self.$field.release_slot(slot);
        }
    };
}
