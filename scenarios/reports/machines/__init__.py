"""What a diagnosis report shows for each machine type; see `base.MachineReport`."""
