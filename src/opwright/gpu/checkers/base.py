"""What a checker of accesses is."""

from opwright.gpu.access import Access
from opwright.gpu.history import Past


class Checker:
    """It lasts for one launch, sees every access of it, and raises `KernelFault` for a bad one."""

    def before(self, access: Access) -> None:
        """Called before memory is touched. The checker of bounds is first, so the others may index by the access."""

    def after(self, access: Access) -> None:
        """Called once a write or an update has been made."""

    def meeting(self, access: Access, past: Past) -> None:
        """Called once an access has been made, if some of its elements have been touched before."""
