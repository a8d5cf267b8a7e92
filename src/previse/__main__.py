from previse.cli.app import launch

launch()
