"""Steps as compiled kernels that are called on one cache-sized block after another.

``designer`` picks the blocks and ``drafts`` the kernel calls for one block. ``jobs`` writes
them as tables for the runtime, and ``scripts`` runs them. Only ``compiler`` loads LLVM.
"""
