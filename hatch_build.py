"""Takes Plotly's script into the wheel. The rest of its package is 60 MB that nothing here would use."""

from importlib.metadata import distribution

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class PlotlyScript(BuildHookInterface):
    def initialize(self, version, build_data):
        script = distribution("plotly").locate_file("plotly/package_data/plotly.min.js")
        # Outside the package, which an editable install leaves in the source tree.
        build_data["force_include"][str(script)] = "offscript_scripts/plotly.min.js"
