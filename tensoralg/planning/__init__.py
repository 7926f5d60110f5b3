"""From subscripts to a tree of tasks. Nothing here touches an array or a device."""
