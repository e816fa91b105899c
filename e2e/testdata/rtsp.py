"""Usage: rtsp.py PORT PASSWORD JPEG  serves a picture as an H.264 camera at /live, to the user admin."""

import sys

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer

Gst.init()
port, password, picture = sys.argv[1:]
auth = GstRtspServer.RTSPAuth()
auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
token = GstRtspServer.RTSPToken()
token.set_string("media.factory.role", "viewer")
auth.add_digest("admin", password, token)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f"filesrc location={picture} ! jpegdec ! imagefreeze is-live=true ! videoconvert ! video/x-raw,format=I420,framerate=10/1 ! "
    "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=300 ! rtph264pay name=pay0"
)
factory.add_role_from_structure(Gst.Structure.new_from_string("viewer,media.factory.access=true,media.factory.construct=true"))
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/live", factory)
server.connect("client-connected", lambda *_: print("connected", flush=True))
server.attach()
print("listening", flush=True)
GLib.MainLoop().run()
